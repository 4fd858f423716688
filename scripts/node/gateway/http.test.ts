// The HTTP port as any client meets it. The slow rows are in http.long.test.ts and envd-wire.long.test.ts.
import t from 'tap';
import { envdWireRows } from './testing/envd-wire-rows.js';
import { fusionRows } from './testing/fusion-rows.js';
import { portRows } from './testing/port-rows.js';
import { proxyRows } from './testing/proxy-rows.js';

await t.test('credentials and bad requests', portRows);
await t.test("E2B's wire", envdWireRows);
await t.test("sandboxes' ports", proxyRows);
await t.test('SandboxFusion', fusionRows);
