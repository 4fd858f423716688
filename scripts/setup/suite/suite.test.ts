import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import t from 'tap';
import { testEnvironment } from './job.js';
import { planSuite, pythonTierOf } from './plan.js';
import { runSuite } from './suite.js';

const WITH_TAP = `import t from ${JSON.stringify(import.meta.resolve('tap'))};`;
const printing = (tap: string, rest = ''): string => `console.log(${JSON.stringify(tap)}); ${rest}`;

function checkout(t, files: Record<string, string>): string {
  const root = mkdtempSync(join(tmpdir(), 'rollbox-suite-'));
  t.teardown(() => rmSync(root, { recursive: true }));
  writeFileSync(join(root, 'package.json'), '{ "type": "module" }');
  for (const [name, source] of Object.entries(files)) {
    const path = join(root, 'dist', `${name}.test.js`);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, source);
  }
  return root;
}

async function run(t, source: string, limitMs?: number) {
  const root = checkout(t, { one: source });
  const lines: string[] = [];
  const code = await runSuite(root, planSuite(root, ['.'], root), {
    limitMs,
    print: (line) => lines.push(line),
  });
  return { code, last: lines.at(-1), text: lines.join('\n') };
}

await t.test('tests are counted, and skips show their reasons', async (t) => {
  const { code, last, text } = await run(
    t,
    `${WITH_TAP}
    t.pass('bare');
    await t.test('leaf', async (t) => { t.pass(); t.pass(); });
    await t.test('group', async (t) => {
      await t.test('a', async (t) => t.pass());
      await t.test('b', { skip: 'no data' }, async (t) => t.fail());
      await t.test('c', (t) => t.plan(0, 'no kernel'));
    });`,
  );
  t.same([code, last], [0, '3 passed, 0 failed, 2 skipped']);
  t.match(text, /one.test.ts > group > b: no data\n.*group > c: no kernel/);
});

await t.test('a failure is counted once, and its diagnostics come again at the end', async (t) => {
  const { code, last, text } = await run(
    t,
    `${WITH_TAP}
    await t.test('group', async (t) => {
      await t.test('good', async (t) => t.pass());
      await t.test('bad', async (t) => { t.equal('found this', 'wanted that'); t.fail(); });
      await t.test('throws', async () => { throw new Error('broke here'); });
    });`,
  );
  t.same([code, last], [1, '1 passed, 2 failed']);
  t.match(text.split('Failures:')[1], /group > bad.*found this.*group > throws.*broke here/s);
});

const BROKEN_FILES = {
  'cannot load': [`import './absent.js';`, /ERR_MODULE_NOT_FOUND/],
  'prints nothing': ['', /has no tests/],
  'loads tap and has no tests': [`${WITH_TAP} t.end();`, /has no tests/],
  'stops early with exit 0': [printing('TAP version 14\nok 1 - a'), /complete/],
  'stops short of its plan': [printing('TAP version 14\n1..2\nok 1 - a'), /complete/],
  'fails a test and exits 0': [printing('TAP version 14\nnot ok 1 - a\n1..1'), /FAILED: one.test.ts > a/],
  'passes and exits 1': [printing('TAP version 14\nok 1 - a\n1..1', 'process.exit(1)'), /exited with 1/],
  'bails out': [printing('TAP version 14\nok 1 - a\nBail out! no disk'), /no disk/],
  'is killed': [printing('TAP version 14\nok 1\n1..1', 'process.kill(process.pid, 9)'), /killed by SIGKILL/],
  'awaits for ever': [`${WITH_TAP} await t.test('a', () => new Promise(() => {}));`, /FAILED/],
};
for (const [problem, [source, explanation]] of Object.entries(BROKEN_FILES)) {
  await t.test(`a file that ${problem} fails`, async (t) => {
    const { code, last, text } = await run(t, source as string);
    t.equal(code, 1);
    t.match(last, /^\d+ passed, [1-9] failed$/);
    t.match(text, explanation);
  });
}

await t.test('a file that hangs is ended, and fails', async (t) => {
  t.match(await run(t, 'setInterval(() => {}, 1000)', 200), { code: 1, text: /did not end in 0.2 s/ });
});

await t.test('a file may skip itself, with a reason', async (t) => {
  const result = await run(t, `${WITH_TAP} t.plan(0, 'no data');`);
  t.match(result, { code: 0, last: '0 passed, 0 failed, 1 skipped', text: /one.test.ts: no data/ });
});

await t.test('a check is one test', async (t) => {
  const lines: string[] = [];
  const checks = ['0', 'console.log("bad style"); process.exit(2)'].map((source, at) => ({
    kind: 'check' as const,
    name: `check${at}`,
    args: ['--eval', source],
  }));
  t.equal(await runSuite(checkout(t, {}), checks, { print: (line) => lines.push(line) }), 1);
  t.match(lines.join('\n'), /bad style.*\n1 passed, 1 failed$/s);
});

await t.test('paths choose files and leave the checks out', async (t) => {
  const root = checkout(t, { 'a/x': '', 'a/y': '', 'ab/z': '' });
  const names = (paths: string[], cwd = root): string[] =>
    planSuite(root, paths, cwd).map(({ name }) => name);
  t.same(names([]), ['eslint', 'prettier', 'tsc', 'tsc-page', 'a/x.test.ts', 'a/y.test.ts', 'ab/z.test.ts']);
  t.same(names(['a/', 'dist/a/x.test.js']), ['a/x.test.ts', 'a/y.test.ts']);
  t.same(names(['z.test.ts'], join(root, 'ab')), ['ab/z.test.ts']);
  t.throws(() => names(['a', 'typo']), /No test file is at typo/);
});

await t.test('a long file runs when it is named, or with --long', async (t) => {
  const root = checkout(t, { 'a/x': '', 'a/y.long': '' });
  const names = (...args: string[]): string[] => planSuite(root, args, root).map(({ name }) => name);
  t.same(names(), ['eslint', 'prettier', 'tsc', 'tsc-page', 'a/x.test.ts']);
  t.same(names('a'), ['a/x.test.ts']);
  t.same(names('a', '--long'), ['a/x.test.ts', 'a/y.long.test.ts']);
  t.same(names('--long').slice(4), ['a/x.test.ts', 'a/y.long.test.ts']);
  t.same(names('a/y.long.test.ts'), ['a/y.long.test.ts']);
});

await t.test('a test sees neither the user’s node nor a loader', async (t) => {
  const own = { ROLLBOX_HOME: 'h', ROLLBOX_URL: 'u', ROLLBOX_TOKEN: 't', NODE_OPTIONS: 'n', TAP_GREP: 'g' };
  const kept = { PATH: '/bin', ROLLBOX_STORE: '/store', ROLLBOX_ACCELERATOR: 'emulation' };
  t.strictSame(testEnvironment({ ...own, ...kept }), { ...kept, TAP_TIMEOUT: '0' });
});

await t.test('Python’s files and checks are jobs too, and decide what is installed', async (t) => {
  const root = checkout(t, { 'a/x': '' });
  const tests = join(root, 'sdk/python/tests');
  mkdirSync(tests, { recursive: true });
  for (const file of ['conftest.py', 'test_a.py', 'test_b_long.py']) writeFileSync(join(tests, file), '');
  const plan = (...args: string[]) => planSuite(root, args, root);
  t.same(
    plan()
      .map(({ name }) => name)
      .slice(4),
    ['ruff-check', 'ruff-format', 'mypy', 'a/x.test.ts', 'sdk/python/tests/test_a.py'],
  );
  t.same([plan('a'), plan('sdk'), plan('--long')].map(pythonTierOf), ['bench', 'test', 'long']);
});
