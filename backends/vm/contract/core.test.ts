import t from 'tap';
import { chosenRows } from '../../testing/contract.js';
import { SHARED_CORE, SharedSite } from '../../testing/core.js';
import { TestVms } from '../testing/test-backend.js';

const { backend } = await TestVms.open(t);
await chosenRows(t, new SharedSite(backend, t), SHARED_CORE);
