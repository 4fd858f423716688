import fc from 'fast-check';
import type { Test } from 'tap';
import type { Catalog, CatalogQuery, CatalogRow } from '../../actors/ports/catalog.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import { projectOf } from '../../actors/protocol/subjects.js';
import type { Open } from './samples.js';

export const EVERYTHING: CatalogQuery = {
  project: 'p',
  labels: {},
  statuses: null,
  after: null,
  limit: 1000,
};

export function sampleRow(
  key: string,
  info: Partial<SandboxInfo> = {},
  finishedAtMs: number | null = null,
): CatalogRow {
  const identity = {
    name: `name of ${key}`,
    id: 'id1',
    attempt: 1,
    node: 'node1',
    status: 'running',
  } as const;
  const size = { backend: 'container', image: 'base', cpus: 0.5, memoryMb: 64 } as const;
  const life = { stepCount: 0, createdAtMs: 1_800_000_000_000, endedAtMs: null, error: null };
  return {
    key,
    sandbox: { ...identity, ...size, ...life, labels: {}, annotations: {}, ...info },
    finishedAtMs,
  };
}

/** What `list` means, said slowly. */
function expectedKeys(
  rows: CatalogRow[],
  { project, labels, statuses, after, newestFirst, limit }: CatalogQuery,
): string[] {
  type Place = { createdAtMs: number; key: string };
  const compare = (a: Place, b: Place): number =>
    (newestFirst ? -1 : 1) * (a.createdAtMs - b.createdAtMs || Number(a.key > b.key) - Number(a.key < b.key));
  return rows
    .map(({ key, sandbox }) => ({ key, ...sandbox! }))
    .filter((row) => projectOf(row.key) === project && (statuses?.includes(row.status) ?? true))
    .filter((row) => Object.entries(labels).every(([name, value]) => row.labels[name] === value))
    .filter((row) => !after || compare(row, after) > 0)
    .sort(compare)
    .slice(0, limit)
    .map(({ key }) => key);
}

export async function catalogContract(t: Test, open: Open<Catalog>): Promise<void> {
  await t.test('rows are saved with their shard’s cursor, replaced and removed', async (t) => {
    const catalog = await open(t);
    const key = 'sandbox.1.p.a';
    t.same([catalog.cursor(1), catalog.get(key), catalog.list(EVERYTHING)], [0, null, []]);
    const row = sampleRow(key, { labels: { job: 'old' }, annotations: { reward: 0.5, notes: [null, 'é'] } });
    catalog.save(1, 2 ** 40, [row]);
    t.same([catalog.cursor(0), catalog.cursor(1), catalog.get(key)], [0, 2 ** 40, row]);

    const replacement = sampleRow(key, { labels: { job: 'new' }, status: 'stopped' }, 9);
    catalog.save(1, 2 ** 40 + 1, [replacement]);
    t.same(catalog.list({ ...EVERYTHING, labels: { job: 'old' } }), []);
    t.same(catalog.list({ ...EVERYTHING, labels: { job: 'new' } }), [replacement]);

    catalog.remove(key);
    catalog.remove(key);
    t.same([catalog.get(key), catalog.list({ ...EVERYTHING, labels: { job: 'new' } })], [null, []]);
    t.equal(catalog.cursor(1), 2 ** 40 + 1);
  });

  await t.test('a journal of markers is kept for retention, and never listed', async (t) => {
    const catalog = await open(t);
    const markers = { key: 'sandbox.0.p.markers', sandbox: null, finishedAtMs: 20 };
    const finished = [30, 10].map((atMs) => sampleRow(`sandbox.0.q.at${atMs}`, { status: 'stopped' }, atMs));
    catalog.save(0, 5, [markers, ...finished, sampleRow('sandbox.0.q.live')]);
    catalog.save(1, 5, [sampleRow('sandbox.1.q.elsewhere', { status: 'stopped' }, 1)]);
    t.same([catalog.get(markers.key), catalog.list(EVERYTHING)], [markers, []]);
    t.same(catalog.finishedBefore(0, 30, 10), ['sandbox.0.q.at10', markers.key]);
    t.same(catalog.finishedBefore(0, 99, 1), ['sandbox.0.q.at10']);
  });

  await t.test('a list filters, orders and pages, and labels stay text', async (t) => {
    const catalog = await open(t);
    const name = fc.constantFrom('job', 'a.b', `"' OR 1=1 --`);
    const labels = fc.dictionary(name, fc.constantFrom('', '%', '1', '1.0', 'x\0y', 'x'), {
      noNullPrototype: true,
    });
    const status = fc.constantFrom('creating', 'running', 'stopped', 'lost');
    const createdAtMs = fc.integer({ min: 1, max: 8 });
    const rows = fc
      .sample(fc.record({ labels, status, createdAtMs }), { seed: 1, numRuns: 300 })
      .map((info, at) => sampleRow(`sandbox.0.${at % 4 ? 'p' : 'q'}.k${at}`, info));
    catalog.save(0, 1, rows);
    const query = fc.record({
      project: fc.constantFrom('p', 'q'),
      labels,
      statuses: fc.option(fc.uniqueArray(status), { freq: 2 }),
      after: fc.option(fc.record({ createdAtMs, key: fc.constantFrom(...rows.map(({ key }) => key)) }), {
        freq: 2,
      }),
      newestFirst: fc.boolean(),
      limit: fc.integer({ min: 1, max: 60 }),
    });
    const queries = fc.sample(query, { seed: 2, numRuns: 300 });
    const expected = queries.map((each) => expectedKeys(rows, each));
    t.ok(expected.filter((keys) => keys.length > 1).length > 50, 'many of the queries find something');
    t.strictSame(
      queries.map((each) => catalog.list(each).map(({ key }) => key)),
      expected,
    );
  });
}
