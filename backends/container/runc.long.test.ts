// The tests of isolation, of limits and of the contract again, with runc starting the containers.
import { fileURLToPath } from 'node:url';
import t from 'tap';

for (const name of ['isolation', 'limits', 'contract']) {
  const file = fileURLToPath(new URL(`${name}.test.js`, import.meta.url));
  await t.spawn(process.execPath, [file], { env: { ...process.env, TEST_OCI_RUNTIME: 'runc' } }, name);
}
