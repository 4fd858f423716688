import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode } from '../../testing/test-node.js';

t.test('tiny runs give the same answers on both sides, and clean up', async (t) => {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const main = fileURLToPath(new URL('../main.js', import.meta.url));
  const args = [
    main,
    '--only=workspaces,fork',
    '--json',
    ...['--workspaces=2', '--workspace-size=4MiB'],
    ...['--fork-children=2', '--fork-rounds=1'],
  ];
  const { code, stdout, stderr } = await node.launch(process.execPath, args, { env: { TMPDIR } }).ended;
  t.equal(code, 0, stderr);
  const { workspaces, fork } = JSON.parse(stdout);
  t.match(fork.intact, { value: 4, met: true });
  const { same, size, read, eagerWritten, eagerFetched, fetched, written } = workspaces;
  t.match(same, { value: 6, met: true });
  t.ok(read.value > 5 && read.value <= 10, 'the answers are of something');
  t.ok(eagerWritten.value >= size.value, 'the kernel counted all that was unpacked');
  t.ok(eagerFetched.value > 0 && fetched.value > 0 && written.value > 0, 'both sides began cold');
  t.strictSame(readdirSync(TMPDIR), []);
  t.notMatch(readFileSync('/proc/mounts', 'utf8'), TMPDIR);
});
