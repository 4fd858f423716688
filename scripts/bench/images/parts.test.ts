import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode } from '../../testing/test-node.js';

t.test('a tiny burst gives the same answers on both sides, and cleans up', async (t) => {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const main = fileURLToPath(new URL('../main.js', import.meta.url));
  const args = [main, '--only=workspaces', '--workspaces=2', '--workspace-size=4MiB', '--json'];
  const { code, stdout, stderr } = await node.launch(process.execPath, args, { env: { TMPDIR } }).ended;
  t.equal(code, 0, stderr);
  const { same, size, read, eagerWritten, eagerFetched, fetched, written } = JSON.parse(stdout).workspaces;
  t.match(same, { value: 6, met: true });
  t.ok(read.value > 5 && read.value <= 10, 'the answers are of something');
  t.ok(eagerWritten.value >= size.value, 'the kernel counted all that was unpacked');
  t.ok(eagerFetched.value > 0 && fetched.value > 0 && written.value > 0, 'both sides began cold');
  t.strictSame(readdirSync(TMPDIR), []);
  t.notMatch(readFileSync('/proc/mounts', 'utf8'), TMPDIR);
});
