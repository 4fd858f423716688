import t from 'tap';
import { chosenRows, lifecycleContract } from '../../testing/contract.js';
import { CORE } from '../../testing/core.js';
import { Site } from '../../testing/driver.js';
import { TestMachines } from '../../testing/test-machines.js';
import { MicrovmBackend } from '../backend.js';

const { backend } = await TestMachines.open(t, MicrovmBackend);
await lifecycleContract(t, () => backend);
await chosenRows(t, new Site(backend), CORE);
