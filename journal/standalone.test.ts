import t from 'tap';
import { blobsContract, busContract, journalContract } from './testing/contract.js';
import { openStore, startServer } from './testing/servers.js';

const store = await openStore(t, await startServer(t));

await t.test('journal', (t) => journalContract(t, () => store.journal));
await t.test('blobs', (t) => blobsContract(t, () => store.blobs));
await t.test('bus', (t) => busContract(t, () => store.bus));
