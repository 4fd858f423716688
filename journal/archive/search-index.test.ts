import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import t from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { encode } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { accepted, created, exec, opened } from '../../actors/testing/given.js';
import { openStore, serverFolder, startServer, until } from '../testing/servers.js';
import { annotated, Author, ended, ran } from '../testing/trajectories.js';
import { Batch } from './batch.js';
import { createIndex } from './index-file.js';
import { searchSteps } from './search.js';
import { SearchIndex } from './search-index.js';

const store = await openStore(t, await startServer(t));
const folder = serverFolder(t);
const path = join(folder, 'search.sqlite');
const open = (more = {}, from = store) => new SearchIndex(from, { path, node: 'n', logger: SILENT, ...more });
let index = open();
t.teardown(() => index.close());

/** A project of its own for each test. */
function project(id: string) {
  async function ask(operation, query = {}) {
    for (let asOfMs = null; ;) {
      const reply = await index.ask(id, operation, { ...query, asOfMs });
      if (reply.status === 'done') return reply.page;
      asOfMs = reply.asOfMs;
    }
  }
  async function all(operation, query = {}) {
    const rows = [];
    let after = null;
    do {
      const page = await ask(operation, { ...query, after });
      rows.push(...page.rows);
      after = page.next;
    } while (after !== null);
    return rows;
  }
  const author = new Author(store, id);
  return {
    author,
    all,
    begin: (name, more, ...events) => author.write(name, created({ name, id: name, ...more }), ...events),
    found: async (query) =>
      (await all('search', typeof query === 'string' ? { text: query } : query)).map(
        (row) => `${row.name}:${row.step}`,
      ),
    names: async (query = {}) => (await all('rollouts', query)).map(({ sandbox }) => sandbox.name),
  };
}

await t.test('text is found as it is written, wherever a step has it', async (t) => {
  const { begin, found, all } = project('text');
  const data = (number, value) => ({
    type: 'step-finished',
    number,
    result: { kind: 'data', data: encode(value) },
  });
  await begin(
    'a',
    {},
    ran(1, 'cat /task/tests/test_foo.py', 'def test_Überlauf():\n  assert "a" OR b*\0 日本語\n'),
    ran(2, ['ls', 'tests/'], '\x1b[31mFAILED\x1b[0m one', { exitCode: 1 }),
    accepted(3, { kind: 'remember' }, { key: 'turn-1' }),
    data(3, { messages: [{ content: 'I will peek' }] }),
    accepted(4, { kind: 'write', path: '/task/answer.py', data: Buffer.from('print(42)') }),
    accepted(5, exec('python3', { stdin: Buffer.from('import secrets') })),
    accepted(6, { kind: 'hologram', text: 'from a later release' }),
  );
  const expected = {
    ...{ 'tests/': [1, 2], 'test_foo.py': [1], 'cat /task/tests': [1], EST_FO: [1], überl: [1], 本語: [1] },
    ...{
      '"a" OR b*': [1],
      '*': [1],
      ls: [2],
      'ls tests/': [2],
      'failed one': [2],
      'turn-1': [3],
      'will peek': [3],
    },
    ...{ 'answer.py': [4], 'print(42)': [4], 'import sec': [5], 'later release': [6] },
    ...{ 'cat tests': [], test_foo_py: [], 'tests/ OR cat': [], '%': [], 'te.ts': [], "'; --": [] },
  };
  for (const [text, steps] of Object.entries(expected)) {
    t.strictSame(
      await found(text),
      steps.map((step) => `a:${step}`),
      text,
    );
  }
  t.strictSame(await found({ text: 'test_', in: 'output' }), ['a:1']);
  t.strictSame(await found({ text: 'assert', in: 'input' }), []);
  t.match(await all('search', { text: 'ASSERT' }), [
    {
      title: 'cat /task/tests/test_foo.py',
      outcome: 'ok',
      excerpt: { before: '  ', match: 'assert', after: ' "a" OR b*  日本語' },
    },
  ]);
  t.strictSame(await project('another').found('tests/'), [], 'and in no other project');
});

await t.test('of a large output the head and the tail are found, inline or in a blob', async (t) => {
  const { begin, found, author } = project('large');
  const output = (sizeBytes) => {
    const bytes = Buffer.alloc(sizeBytes, '.');
    bytes.write('the head', LIMITS.searchedEndBytes - 8);
    bytes.write('the middle', sizeBytes >> 1);
    bytes.write('the tail', sizeBytes - LIMITS.searchedEndBytes);
    return bytes;
  };
  await begin('a', {}, ran(1, 'inline', output(60_000)));
  await found('indexed so far');
  const across = await author.blob('a', 'a', 'across', output(2 * LIMITS.chunkBytes + 100));
  await author.write('a', ran(2, 'blob', across), ran(3, 'gone', { blob: 'gone', sizeBytes: 70_000 }));
  t.strictSame(
    [await found('the head'), await found('the tail')],
    [
      ['a:1', 'a:2'],
      ['a:1', 'a:2'],
    ],
  );
  t.strictSame(await found('the middle'), []);
});

await t.test('summaries, jobs and outcomes tell whose fault it was', async (t) => {
  const { begin, found, all, names, author } = project('blame');
  const labels = { job: 'one', group: 'g' };
  const missing = { type: 'step-finished', number: 2, error: errorData('file-not-found', 'No such file.') };
  await begin(
    'passed',
    { labels },
    accepted(1, { kind: 'spawn', command: 'serve' }),
    opened('two'),
    ended('stopped'),
  );
  await author.write('passed', annotated({ status: 'passed' }));
  await begin(
    'slow',
    { labels },
    ran(1, 'sleep', '', { outcome: 'timed-out', exitCode: null, truncated: true }),
  );
  await author.write('slow', accepted(2, { kind: 'read', path: '/x' }), missing, annotated({ reward: 0.5 }));
  await begin('lost', { labels: { job: 'two' } }, accepted(1), accepted(2), missing, ended('lost'));
  await begin('child', { parent: { name: 'slow', id: 'slow', step: 1, index: 0, sequence: 1 } });

  t.match(await all('rollouts', { limit: 1 }), [
    { reward: 1, blame: null, resumptions: 1, sandbox: { name: 'passed', status: 'stopped' } },
    { reward: 0.5, blame: 'workload', errorCode: 'file-not-found', timedOut: 1, truncated: 1 },
    { reward: null, blame: 'platform', errorCode: 'lost' },
    { sandbox: { name: 'child' } },
  ]);
  t.match(await all('jobs', { limit: 1 }), [
    { value: null, rollouts: 1 },
    { value: 'two', live: 0, rewarded: 0, rewardMean: null, blamed: { platform: 1, workload: 0 } },
    {
      value: 'one',
      rollouts: 2,
      live: 1,
      rewardMean: 0.75,
      rewardMin: 0.5,
      timedOut: 1,
      blamed: { workload: 1 },
    },
  ]);
  t.strictSame(await names({ labels, order: 'newest', limit: 1 }), ['slow', 'passed']);
  t.strictSame(await names({ blame: 'platform', statuses: ['lost'] }), ['lost']);
  t.strictSame(await names({ name: 'LO' }), ['slow', 'lost']);
  t.strictSame(await names({ parentId: 'slow' }), ['child']);
  t.strictSame(await found({ blame: 'platform' }), ['lost:1']);
  t.strictSame(await found({ blame: 'workload', labels }), ['slow:2']);
  t.strictSame(await found({ outcome: 'done' }), ['passed:1']);
  await t.rejects(index.ask('blame', 'search', { after: 'x' }), { code: 'invalid' });

  await begin('lost', { attempt: 2, id: 'again' }, ran(1, 'true'));
  t.strictSame(await names({ blame: 'platform' }), [], 'lists have the latest attempt');
  t.match(await all('search', { text: 'true' }), [{ attempt: 2 }, { attempt: 1 }], 'and searches have all');
});

await t.test('what was deleted or purged disappears, also while the index was closed', async (t) => {
  const { begin, found, names, author } = project('gone');
  const all = ['kept', 'deleted', 'purged', 'reused', 'voided'];
  for (const name of all) await begin(name, {}, ran(1, 'old words'), ended('stopped'));
  t.strictSame(await names(), all);
  await author.write('deleted', { type: 'deleted' });
  t.strictSame(await names(), all.toSpliced(1, 1));
  index.close();
  for (const name of all.slice(2)) await author.purge(name);
  await begin('reused', {}, ran(1, 'new words'));
  for (const name of ['voided', 'kept']) await author.write(name, { type: 'voided', id: 'x' });
  index = open();
  t.strictSame(await names(), ['kept', 'reused']);
  t.strictSame([await found('old words'), await found('words')], [['kept:1'], ['reused:1', 'kept:1']]);
  await author.purge('kept');
  t.strictSame(await found('words'), ['reused:1']);
});

await t.test('an entry that cannot be read holds up no other', async (t) => {
  const { begin, found, author, names } = project('strange');
  await begin('a', {}, { type: 'step-accepted', number: 1 }, { type: 'of-a-later-release' }, ran(2, 'after'));
  await author.write('b', { type: 'created', name: 'b', attempt: 1 });
  await store.journal.append(author.keyOf('c'), encode({ format: 2 }), 0);
  t.strictSame([await found('after'), await names()], [['a:2'], ['a']]);
});

await t.test('deleting or corrupting the file loses nothing', async (t) => {
  const { all } = project('blame');
  const everything = async () => [
    await all('rollouts'),
    await all('jobs'),
    await all('search', { text: 'true' }),
  ];
  const before = await everything();
  rmSync(path);
  t.strictSame(await everything(), before, 'deleted while open');
  t.ok(existsSync(path));
  for (const keptBytes of [0, 8192]) {
    index.close();
    const bytes = Buffer.alloc(statSync(path).size, 'garbage');
    readFileSync(path).copy(bytes, 0, 0, keptBytes);
    writeFileSync(path, bytes);
    index = open();
    t.strictSame(await everything(), before, `overwritten after ${keptBytes} bytes`);
  }
});

await t.test('a build that takes long reports its progress, and goes on unasked', async (t) => {
  let release;
  const gate = new Promise((resolve) => (release = resolve));
  const scan = (shard, after) => gate.then(() => store.journal.scan(shard, after));
  const slow = open(
    { path: join(folder, 'slow.sqlite'), waitMs: 1 },
    { ...store, journal: { ...store.journal, scan } },
  );
  t.teardown(() => slow.close());
  const reply = await until('it knows how much there is', async () => {
    const reply = await slow.ask('blame', 'jobs', {});
    return reply.total > 0 && reply;
  });
  t.match(reply, { status: 'indexing', done: 0 });
  release();
  await until('it is built', () => !slow.busy);
  const done = await until(
    'it answers',
    async () => (await slow.ask('blame', 'jobs', { asOfMs: reply.asOfMs })).page,
  );
  t.equal(done.rows.length, 2);
});

await t.test('any search gives what a plain scan gives, however its pages are cut', async (t) => {
  const tables = createIndex(join(folder, 'random.sqlite'), 'cluster');
  t.teardown(() => tables.database.close());
  const word = (minLength, maxLength) =>
    fc.string({ unit: fc.constantFrom(...'aB"/ é😀'), minLength, maxLength });
  const steps = fc
    .sample(fc.record({ input: word(4, 12), output: word(0, 12), exitCode: fc.nat(3) }), {
      numRuns: 1500,
      seed: 1,
    })
    .map((step, at) => ({ ...step, rollout: 49 - Math.floor(at / 30), number: 1 + (at % 30) }));
  tables.database.transaction(() => {
    const batch = new Batch(tables);
    for (const { input, output, exitCode, rollout, number } of steps) {
      const first =
        number === 1 ? [created({ name: `${rollout}`, labels: { group: `${rollout % 7}` } })] : [];
      for (const event of [...first, ...ran(number, input, output, { exitCode })]) {
        batch.add({ project: 'p', journal: `${rollout}`, sequence: 1 }, event, rollout, new Map());
      }
    }
    batch.flush();
  })();
  const maybe = (...values) => fc.constantFrom(null, ...values);
  const queries = fc.record({
    ...{ text: fc.option(word(1, 5)), in: maybe('input', 'output'), outcome: maybe('ok', 'failed') },
    ...{ labels: maybe({ group: '3' }, { group: 'none' }), limit: fc.constantFrom(7, 200) },
  });
  for (const query of fc.sample(queries, { numRuns: 80, seed: 2 })) {
    const holds = (text) => text.toLowerCase().includes(query.text?.toLowerCase() ?? '');
    const expected = steps
      .filter((step) => (query.in ? [query.in] : ['input', 'output']).some((side) => holds(step[side])))
      .filter(({ exitCode }) => !query.outcome || (exitCode === 0) === (query.outcome === 'ok'))
      .filter(({ rollout }) => !query.labels || query.labels.group === `${rollout % 7}`);
    const rows = [];
    for (let page = null; page?.next !== null; rows.push(...page.rows)) {
      page = searchSteps(tables, 'p', { ...query, after: page?.next }, 0);
    }
    const found = rows.map(({ name, step }) => `${name}:${step}`).join();
    t.equal(
      found,
      expected.map(({ rollout, number }) => `${rollout}:${number}`).join(),
      JSON.stringify(query),
    );
  }
});
