import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const pages = readdirSync(join(root, 'docs'))
  .filter((file) => file.endsWith('.md'))
  .map((file) => `docs/${file}`);
const read = (page: string): string => readFileSync(join(root, page), 'utf8');

const SOURCE_PATH =
  /(?<![\w/.-])(?:actors|journal|backends|sdk|sim|scripts|docs)\/[\w./-]*\.(?:ts|js|jsonl|c|h|md|py|service)\b/g;

const prose = (markdown: string): string => markdown.replace(/^ *```.*?^ *```/gms, '');

function linksIn(markdown: string): string[] {
  const links = prose(markdown)
    .replace(/`[^`\n]*`/g, '')
    .matchAll(/\]\(([^)\s]+)\)/g);
  return [...links].map(([, target]) => target).filter((target) => !/^[a-z]+:/.test(target));
}

function anchorsIn(markdown: string): string[] {
  const headings = [...prose(markdown).matchAll(/^#+ (.*)$/gm)].map(([, title]) => title.toLowerCase());
  return headings.map((title) => title.replace(/[^\p{L}\p{N} _-]/gu, '').replaceAll(' ', '-'));
}

function brokenIn(page: string, markdown: string): string[] {
  const links = linksIn(markdown).filter((link) => {
    const [file, anchor] = link.split('#');
    const target = file ? join(dirname(page), file) : page;
    if (!existsSync(join(root, target))) return true;
    return anchor && target.endsWith('.md') && !anchorsIn(read(target)).includes(anchor);
  });
  return [...links, ...(markdown.match(SOURCE_PATH) ?? []).filter((path) => !existsSync(join(root, path)))];
}

await t.test('the check finds what is broken', async (t) => {
  const good = '[a](journal.md#size) [b](https://example.com/x) `journal/index.ts` `f[0](x)`';
  const broken = brokenIn('docs/journal.md', `${good} [c](gone.md) [d](#gone) \`journal/gone.ts\``);
  t.same(broken, ['gone.md', '#gone', 'journal/gone.ts']);
});

for (const page of ['README.md', ...pages]) {
  await t.test(`every link and path in ${page} exists`, async (t) => t.same(brokenIn(page, read(page)), []));
}

await t.test('the README lists every page', async (t) => {
  const linked = linksIn(read('README.md')).map((link) => join(link.split('#')[0]));
  t.same(
    pages.filter((page) => !linked.includes(page)),
    [],
  );
});
