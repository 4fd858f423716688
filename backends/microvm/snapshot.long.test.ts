import t from 'tap';
import { Site } from '../testing/driver.js';
import { snapshotRows } from '../testing/snapshot-rows.js';
import { TestMicrovms } from './testing/test-backend.js';

const { backend } = await TestMicrovms.open(t);
await snapshotRows(t, new Site(backend));
