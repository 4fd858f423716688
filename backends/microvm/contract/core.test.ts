import t from 'tap';
import { chosenRows, lifecycleContract } from '../../testing/contract.js';
import { CORE } from '../../testing/core.js';
import { Site } from '../../testing/driver.js';
import { TestMicrovms } from '../testing/test-backend.js';

const { backend } = await TestMicrovms.open(t);
await lifecycleContract(t, () => backend);
await chosenRows(t, new Site(backend), CORE);
