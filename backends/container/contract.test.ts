import t from 'tap';
import { backendContract } from '../testing/contract.js';
import { ownStore } from './testing/own-store.js';
import { TestBackend } from './testing/test-backend.js';

const store = await ownStore(t);
await backendContract(t, async (t) => (await TestBackend.open(t, { store })).backend);
