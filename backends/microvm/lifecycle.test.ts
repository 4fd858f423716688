import t from 'tap';
import { lifecycleContract } from '../testing/contract.js';
import { TestMicrovms } from './testing/test-backend.js';

const { backend } = await TestMicrovms.open(t);
await lifecycleContract(t, () => backend);
