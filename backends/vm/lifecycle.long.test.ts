import t from 'tap';
import { lifecycleContract } from '../testing/contract.js';
import { TestVms } from './testing/test-backend.js';

const { backend } = await TestVms.open(t);
await lifecycleContract(t, () => backend);
