import {
  closeSync,
  mkdtempSync,
  openSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import t from 'tap';
import { EVERYTHING, sampleRow } from '../testing/catalog-contract.js';
import { catalogContract } from '../testing/contract.js';
import { openCatalog } from './index.js';
import { listSql } from './query.js';

const folder = mkdtempSync(join(tmpdir(), 'rollbox-catalog-'));
t.teardown(() => rmSync(folder, { recursive: true }));
let files = 0;
const freshPath = (): string => join(folder, String(files++), 'index.db');

function open(t, path = freshPath(), clusterId = 'one') {
  const catalog = openCatalog(path, clusterId);
  t.teardown(() => catalog.close());
  return catalog;
}

function filledFile(): string {
  const path = freshPath();
  const catalog = openCatalog(path, 'one');
  catalog.save(
    0,
    7,
    Array.from({ length: 500 }, (_, at) => sampleRow(`sandbox.0.p.k${at}`, { labels: { job: 'j' } })),
  );
  catalog.close();
  return path;
}

function scribble(path: string): void {
  const file = openSync(path, 'r+');
  writeSync(file, Buffer.alloc(statSync(path).size / 2, 0xa5), 0, undefined, statSync(path).size / 2);
  closeSync(file);
}

await t.test('contract', (t) => catalogContract(t, open));

await t.test('a good file is kept, and is private', async (t) => {
  const path = filledFile();
  const catalog = open(t, path);
  t.same([catalog.cursor(0), catalog.list(EVERYTHING).length, statSync(path).mode & 0o777], [7, 500, 0o600]);
});

const DAMAGE = {
  'is no database': (path) => writeFileSync(path, 'text '.repeat(999)),
  'is cut short': (path) => truncateSync(path, 10_000),
  'has bad pages': scribble,
  'has another format': (path) => new Sqlite(path).exec('PRAGMA user_version = 0').close(),
  'lacks a table': (path) => new Sqlite(path).exec('DROP TABLE cluster').close(),
  'is another cluster’s': (path) => new Sqlite(path).exec(`UPDATE cluster SET id = 'two'`).close(),
};
for (const [problem, damage] of Object.entries(DAMAGE)) {
  await t.test(`a file that ${problem} starts again`, async (t) => {
    const path = filledFile();
    damage(path);
    const catalog = open(t, path);
    t.same([catalog.cursor(0), catalog.list(EVERYTHING)], [0, []]);
    catalog.save(0, 1, [sampleRow('sandbox.0.p.a')]);
    t.equal(catalog.list(EVERYTHING).length, 1);
  });
}

await t.test('damage while open empties the index, and no older scan leaves a gap in it', async (t) => {
  const path = filledFile();
  const catalog = open(t, path);
  scribble(path);
  // Another connection's write makes this one drop the pages that it has cached.
  new Sqlite(path).exec('UPDATE cursors SET sequence = 8').close();
  t.throws(() => catalog.list(EVERYTHING), { code: 'unavailable' });
  t.throws(() => catalog.save(0, 9, []), { code: 'unavailable' });
  t.equal(catalog.cursor(0), 0);
  catalog.save(0, 1, [sampleRow('sandbox.0.p.a')]);
  t.equal(catalog.list(EVERYTHING).length, 1);
});

await t.test('a save that fails changes nothing', async (t) => {
  const catalog = open(t);
  t.throws(() =>
    catalog.save(0, 5, [sampleRow('sandbox.0.p.a'), sampleRow('sandbox.0.p.b', { labels: { a: null } })]),
  );
  t.same([catalog.cursor(0), catalog.list(EVERYTHING)], [0, []]);
});

await t.test('a label query neither scans nor sorts', async (t) => {
  const database = new Sqlite(filledFile());
  t.teardown(() => database.close());
  const { text, values } = listSql({ ...EVERYTHING, after: { createdAtMs: 1, key: 'k' } }, [
    ['job', 'j'],
    ['task', 't'],
  ]);
  const plan = database
    .prepare(`EXPLAIN QUERY PLAN ${text}`)
    .all(...values)
    .map(({ detail }) => detail);
  t.match(plan[0], /SEARCH l USING COVERING INDEX by_label .*created_at/);
  t.notMatch(plan.join('\n'), /SCAN|TEMP B-TREE/);
});
