import t from 'tap';
import { backendContract } from '../testing/contract.js';
import { TestBackend } from './testing/test-backend.js';

await backendContract(t, async (t) => (await TestBackend.open(t)).backend);
