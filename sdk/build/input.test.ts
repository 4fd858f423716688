import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { scratchFolder } from '../../scripts/testing/scratch.js';
import { IgnoreRules } from './ignore.js';
import { checkOptions, readInput } from './input.js';

t.test("an ignore file follows Docker's rules", async (t) => {
  const paths = ['a.md', 'README.md', 'docs/b.md', 'docs/keep/c', '.git/HEAD', 'src/x.pyc', 'x.pyc', '#a'];
  const cases: Array<[string, string[]]> = [
    ['*.md\n!README.md', ['a.md']],
    ['!README.md\n*.md', ['a.md', 'README.md']],
    ['**/*.pyc', ['src/x.pyc', 'x.pyc']],
    ['/docs/\n!docs/keep', ['docs/b.md']],
    ['#a\n  ./.git  \n\n', ['.git/HEAD']],
    ['*\n!src\n!**/*.md', ['docs/keep/c', '.git/HEAD', 'x.pyc', '#a']],
    ['[a-c].m?', ['a.md']],
  ];
  for (const [text, ignored] of cases) {
    const rules = new IgnoreRules(text, '.dockerignore');
    t.same(
      paths.filter((path) => rules.ignores(path)),
      ignored,
      text,
    );
  }
  t.throws(() => new IgnoreRules('a\nb[', '.dockerignore'), { message: /^\.dockerignore:2: .*malformed/ });
});

t.test('both files are read as Windows saves them', async (t) => {
  const folder = scratchFolder(t);
  writeFileSync(join(folder, 'é'), '');
  writeFileSync(join(folder, 'kept'), '');
  for (const encoding of ['utf8', 'utf16le'] as const) {
    writeFileSync(join(folder, 'Dockerfile'), '\uFEFFFROM base\r\n', encoding);
    writeFileSync(join(folder, '.dockerignore'), '\uFEFFé\r\n*ocker*\r\n', encoding);
    const { recipe, context } = await readInput({ context: folder });
    t.same([recipe.from, (await context.match('*')).map(({ path }) => path)], ['base', ['kept']]);
  }
  writeFileSync(join(folder, '.dockerignore'), 'é\n', 'latin1');
  await t.rejects(readInput({ context: folder }), { message: /\.dockerignore: It is not UTF-8/ });
});

t.test('no source leads out of the context', async (t) => {
  const outer = scratchFolder(t);
  const folder = join(outer, 'context');
  mkdirSync(folder);
  writeFileSync(join(outer, 'private'), '');
  symlinkSync('../private', join(folder, 'relative'));
  symlinkSync(outer, join(folder, 'absolute'));
  const { context } = await readInput({ context: folder, steps: [] });
  await t.rejects(context.match('../private'), { message: /outside the context/ });
  await t.rejects(context.match('relative'), { message: /link to something that is not in the context/ });
  await t.rejects(context.match('absolute/private'), { code: 'not-found' });
});

t.test('options that cannot be right are refused', async (t) => {
  t.throws(() => checkOptions({}), { code: 'invalid', message: /give "context"/ });
  t.throws(() => checkOptions({ context: '.', from: 'base' }), { message: /own FROM/ });
  t.throws(() => checkOptions({ context: '.', tag: 'a' }), { message: /tag/ });
  await t.rejects(readInput({ steps: [{ cmd: 'a' }] }), { message: /steps\[0\].*run, copy/ });
  await t.rejects(readInput({ context: scratchFolder(t) }), { code: 'not-found', message: /no Dockerfile/ });
});
