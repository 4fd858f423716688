// Arguments name some of the contract's parts. With none, it runs them all.
import t from 'tap';
import { PARTS, backendContract } from '../testing/contract.js';
import { ownStore } from './testing/own-store.js';
import { TestBackend } from './testing/test-backend.js';

const parts = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
const store = await ownStore(t);
await backendContract(
  t,
  async (t) => (await TestBackend.open(t, { store })).backend,
  parts.flatMap((part) => PARTS[part]),
);
