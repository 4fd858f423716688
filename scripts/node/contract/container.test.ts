// The part of the backend contract that needs a node around the backend.
import t from 'tap';
import { callerRows } from './testing/caller-rows.js';
import { imageRows } from './testing/image-rows.js';

await t.test('images', (t) => imageRows(t, 'container'));
await t.test('callers', (t) => callerRows(t, 'container'));
