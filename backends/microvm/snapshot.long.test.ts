import t from 'tap';
import { Site } from '../testing/driver.js';
import { snapshotRows } from '../testing/snapshot-rows.js';
import { ownMachineStore } from './testing/own-store.js';
import { TestMicrovms } from './testing/test-backend.js';

const { backend } = await TestMicrovms.open(t, { store: await ownMachineStore(t) });
await snapshotRows(t, new Site(backend));
