// E2B's own JavaScript package against a real node. The slow rows are in e2b.long.test.ts and templates.long.test.ts.
import t from 'tap';
import { controlRows } from './testing/control-rows.js';
import { envdRows } from './testing/envd-rows.js';
import { templateRows } from './testing/template-rows.js';

await t.test('the control plane', controlRows);
await t.test('commands and files', envdRows);
await t.test('templates', templateRows);
