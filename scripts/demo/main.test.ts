import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode } from '../testing/test-node.js';

t.test('the demo kills its worker, runs no step twice, and cleans up', async (t) => {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const main = fileURLToPath(new URL('./main.js', import.meta.url));
  const { code, stdout, stderr } = await node.launch(process.execPath, [main], { env: { TMPDIR } }).ended;
  t.equal(code, 0, stderr);
  t.strictSame(
    stdout.match(/(passed|failed) +1 1 1 1\n/g)?.map((row) => row.slice(0, 6)),
    ['passed', 'passed', 'passed', 'failed'],
  );
  t.match(stdout, /No step ran twice: all 16 ran once/);
  t.strictSame(readdirSync(TMPDIR), []);
});
