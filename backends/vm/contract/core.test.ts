import t from 'tap';
import { chosenRows } from '../../testing/contract.js';
import { SHARED_CORE, SharedSite } from '../../testing/core.js';
import { TestMachines } from '../../testing/test-machines.js';
import { VmBackend } from '../backend.js';

const { backend } = await TestMachines.open(t, VmBackend);
await chosenRows(t, new SharedSite(backend, t), SHARED_CORE);
