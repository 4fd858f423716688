import { Stage } from './testing/stage.js';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { CHECKOUT, TestNode } from '../../testing/test-node.js';
import { blocksIn, examplesOf, manualBlocks } from './testing/blocks.js';

const fenced = (comment: string, language: string, code = 'true'): string =>
  `# Title\n\n${comment}\n\n\`\`\`${language}\n${code}\n\`\`\`\n`;

await t.test('a block is refused unless it is run, or says why not', async (t) => {
  for (const [comment, language] of [
    ['', 'sh'],
    ['', 'bash'],
    ['<!-- not run -->', 'ts'],
    ['<!-- run: later -->', 'python'],
    ['<!-- run -->', 'yaml'],
  ]) {
    t.throws(() => blocksIn('a.md', fenced(comment, language)), /a\.md:5 needs/);
  }
  t.has(blocksIn('a.md', fenced('<!-- not run: why -->', 'sh')), [{ use: 'not run', code: 'true\n' }]);
});

await t.test('a test that is said to run a block reads its page', async (t) => {
  for (const { use, detail, page, place } of manualBlocks()) {
    if (use === 'run by') t.ok(readFileSync(join(CHECKOUT, detail), 'utf8').includes(page), place);
  }
});

await t.test('on a node', async (t) => {
  const stage = await Stage.open(new TestNode(t));
  const [rollout, ...others] = examplesOf('short');

  await t.test("the README's rollout runs, and then replays", async (t) => {
    for (const replayed of [false, true]) {
      const stdout = `{ ok: true, replayed: ${replayed} }\n`;
      t.same(await stage.run(rollout), { code: 0, stdout, stderr: '', failed: [] });
    }
    await stage.clear();
  });

  await t.test('a broken example is noticed', async (t) => {
    const [broken] = blocksIn('a.md', fenced('<!-- run -->', 'ts', "await box.exec('make'); box.gone();"));
    t.match(await stage.run(broken), { code: 1, failed: [/make: command not found/] });
    await stage.clear();
  });

  await stage.check(t, others);
});
