import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { CHECKOUT, TestNode } from '../../scripts/testing/test-node.js';

t.test("the README's program runs, and then replays", async (t) => {
  const node = await TestNode.start(t);
  const [, program] = /```js\n(.*?)```/s.exec(readFileSync(join(CHECKOUT, 'README.md'), 'utf8'));
  writeFileSync(join(node.folder, 'rollout.mjs'), program);
  mkdirSync(join(node.folder, 'node_modules'));
  symlinkSync(CHECKOUT, join(node.folder, 'node_modules', 'rollbox'));
  for (const replayed of [false, true]) {
    const ran = await node.launch(process.execPath, ['rollout.mjs'], { env: { FORCE_COLOR: '0' } }).ended;
    t.same(ran, { code: 0, stdout: `{ ok: true, replayed: ${replayed} }\n`, stderr: '' });
  }
});
