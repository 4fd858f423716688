// The real collection on a real directory, with other work let in before each of its steps in turn.
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, rm, utimes, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { collect } from '../../actors/cluster/collect.js';
import { ABANDONED_MS } from '../../actors/ports/images.js';
import { encode, sha256 } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import { SCRATCH_IMAGE, contentName } from '../../actors/protocol/images.js';
import { memoryContext } from '../../actors/testing/memory.js';
import { holdToName } from './holds.js';
import { layerPath, recordPath } from './layout.js';
import { openImages } from './port.js';
import { addLayer } from './store.js';

const root = await mkdtemp(join(tmpdir(), 'rollbox-collect-'));
t.teardown(() => rm(root, { recursive: true }));

const digest = (text: string) => `sha256:${sha256(text)}`;
const imageOf = (...texts: string[]) => ({ ...SCRATCH_IMAGE, layers: texts.map(digest) });
const never = new Promise(() => {});

async function world() {
  const store = await mkdtemp(join(root, 'store-'));
  const open = (cluster: string) => openImages({ store, home: join(root, cluster), cluster });
  const images = open('ours');
  const context = memoryContext();
  const { messages } = context;
  const journal = {
    shardCount: 1,
    end: async () => messages.at(-1)?.sequence ?? 0,
    scan: async (_shard, after) => messages.filter(({ sequence }) => sequence > after).slice(0, 2),
  };
  const add = async (text: string) => {
    await writeFile(join(store, text), text);
    return addLayer(store, join(store, text));
  };
  return {
    ...{ store, open, images, journal, messages, add },
    async save(name: string | null, ...texts: string[]) {
      for (const text of texts) await add(text);
      return images.save(name ?? contentName(imageOf(...texts)), imageOf(...texts));
    },
    record(...events: object[]) {
      const data = encode({ format: 1, events });
      messages.push({ key: `sandbox.0.project${messages.length}.a`, sequence: messages.length + 1, data });
    },
    has: (text: string) => existsSync(layerPath(store, digest(text))),
    holds: () => readdir(join(store, 'holds')),
    /** `before` runs ahead of each call that the collection makes on the store or the journal. */
    gc({ dryRun = false, forget = [], before = async () => {} } = {}) {
      const slowed = (port: object) =>
        Object.fromEntries(
          Object.entries(port).map(([name, value]) => [
            name,
            typeof value === 'function' ? (...args) => before().then(() => value(...args)) : value,
          ]),
        );
      const ports = {
        journal: slowed(journal),
        images: { ...slowed(images), sweeper: slowed(images.sweeper) },
      };
      return collect({ ...context, ...ports } as never, { dryRun, forget, ruleOutStaleReads: before });
    },
  };
}
type World = Awaited<ReturnType<typeof world>>;

/** Holds are released in the background. */
async function released({ holds }: World): Promise<void> {
  while ((await holds()).some((file) => file.endsWith('.hold'))) await new Promise(setImmediate);
}

async function age(path: string, ageMs: number): Promise<void> {
  const then = new Date(Date.now() - ageMs);
  await utimes(path, then, then);
}

await t.test('what a chosen name or any attempt needs stays, and the rest goes', async (t) => {
  const w = await world();
  const named = await w.save('named', 'shared', 'top');
  const step = await w.save('cache:used', 'captured');
  await w.save('cache:unused', 'shared', 'cached');
  await w.save('moved', 'created');
  await w.save('moved', 'shared');
  await w.save(null, 'loose');
  await w.add('bare');
  w.record({ type: 'created', options: {}, spec: { image: imageOf('created') } });
  w.record({ type: 'captured', image: imageOf('captured') }, { type: 'ended' });
  w.record({ type: 'created', options: {}, spec: { image: imageOf() } });
  await released(w);

  const report = {
    layers: 3,
    freedBytes: 15,
    records: 3,
    leftovers: 0,
    keptLayers: 4,
    keptBytes: 24,
    heldLayers: 0,
  };
  t.strictSame(await w.gc({ dryRun: true }), { dryRun: true, ...report });
  t.ok(w.has('bare'));
  t.strictSame(await w.gc(), { dryRun: false, ...report });
  t.same(['shared', 'top', 'created', 'captured', 'cached', 'loose', 'bare'].filter(w.has), [
    'shared',
    'top',
    'created',
    'captured',
  ]);
  for (const name of [named.id, step.id, 'cache:used', contentName(imageOf('created'))])
    t.ok(await w.images.find(name), name);
  t.equal(await w.images.find('cache:unused'), null);

  w.messages.length = 0;
  t.match(await w.gc(), { layers: 2, records: 3 }, 'once the trajectories are purged');
  t.same(await readdir(join(w.store, 'collecting')), []);
});

/** Each begins to use the garbage "x", and gives a function that names it. Null if it found the layer gone. */
const USES: Record<string, (w: World) => Promise<(() => Promise<unknown>) | null>> = {
  'an import': async (w) => (await w.add('x'), () => w.images.save('new', imageOf('x'))),
  'a snapshot': async (w) => {
    await w.save(null, 'x');
    return async () => w.record({ type: 'captured', image: imageOf('x') });
  },
  'a creation': async (w) => {
    if (!(await w.images.keep([digest('x')], []))) return null;
    return async () => w.record({ type: 'created', options: {}, spec: { image: imageOf('x') } });
  },
  'a build': async (w) => {
    const cached = await w.images.find('cache:step');
    return cached && (await w.images.lend(cached)) ? async () => {} : null;
  },
};

for (const [what, use] of Object.entries(USES)) {
  await t.test(
    `${what} that reuses garbage keeps it, wherever in a collection it begins and ends`,
    async (t) => {
      const outcomes = new Set<string>();
      for (let beginAt = 0, calls = Infinity; beginAt < calls; beginAt++) {
        for (const length of [0, 2, 100]) {
          const w = await world();
          await w.save('cache:step', 'x');
          await released(w);
          let end = async () => {};
          let promised = false;
          const begin = () =>
            new Promise<void>((begun, failed) => {
              const work = w.images.holding(async () => {
                const name = await use(w);
                promised = name !== null;
                await new Promise<void>((go) => {
                  end = async () => ((end = async () => {}), go(), await work, released(w));
                  begun();
                });
                await name?.();
              });
              work.catch(failed);
            });
          let call = 0;
          let turn = Promise.resolve();
          const before = () => {
            const at = call++;
            return (turn = turn.then(async () => {
              if (at === beginAt) await begin();
              if (at === beginAt + length) await end();
            }));
          };
          const { layers } = await w.gc({ before });
          await end();
          if (layers > 0) calls = call;
          outcomes.add(layers > 0 ? 'taken' : 'spared');
          const dangling = (await w.images.list(null)).images.length > 0 && !w.has('x');
          if (dangling || (promised && !w.has('x'))) t.fail(`lost, from call ${beginAt} for ${length}`);
        }
      }
      t.same([...outcomes].sort(), ['spared', 'taken']);
    },
  );
}

await t.test(
  'a collection that dies or sleeps at any step stops no other, and harms nothing later',
  async (t) => {
    for (let stopAt = 0, stopped = true; stopped; stopAt++) {
      const w = await world();
      await w.save('cache:step', 'x');
      await released(w);
      let call = 0;
      let wake = () => {};
      let first: Promise<unknown> = never;
      stopped = await new Promise<boolean>((resolve, reject) => {
        const sleep = () => new Promise<void>((go) => ((wake = go), resolve(true)));
        first = w.gc({ before: async () => (call++ === stopAt ? sleep() : undefined) });
        first.then(() => resolve(false), reject);
      });
      await w.gc();
      t.notOk(w.has('x'), `the second takes it, with the first at call ${stopAt}`);
      await w.save('back', 'x');
      wake();
      await first;
      t.ok(w.has('x') && (await w.images.find(contentName(imageOf('x')))), 'and it stays once it is back');
    }
  },
);

await t.test('nothing goes unless everything can be read', async (t) => {
  const troubles: [(w: World) => unknown, object][] = [
    [(w) => (w.journal.scan = () => Promise.reject(new Error('away'))), { code: 'unavailable' }],
    [(w) => (w.journal.scan = async () => []), { code: 'unavailable', message: /withholds/ }],
    [(w) => (w.messages[0].data = Buffer.from('?')), { message: /cannot be replayed/ }],
    [(w) => w.record({ type: 'novel' }), { message: /"novel" is unknown/ }],
    [(w) => writeFile(recordPath(w.store, 'named'), '{'), { message: /Nothing was collected.*damaged/ }],
    [(w) => writeFile(join(w.store, 'holds', 'a.later'), '{"format":2}'), { code: 'unsupported' }],
  ];
  for (const [trouble, refusal] of troubles) {
    const w = await world();
    await w.save(null, 'x');
    w.record({ type: 'ended' });
    await released(w);
    await trouble(w);
    await t.rejects(w.gc(), refusal);
    t.ok(w.has('x'));
  }
});

await t.test('a store that another cluster uses is refused, until that is forgotten', async (t) => {
  const w = await world();
  await w.add('x');
  const theirs = w.open('theirs');
  await theirs.holding(() => theirs.keep([digest('x')], []));
  await released(w);
  await t.rejects(w.gc(), { code: 'denied', message: /theirs +\S+theirs on .*\n.*--forget/ });
  t.match(await w.gc({ dryRun: true, forget: ['theirs'] }), { layers: 1 });
  await t.rejects(w.gc(), { code: 'denied' }, 'a dry run forgets nothing');
  t.match(await w.gc({ forget: ['theirs'] }), { layers: 1 });
});

await t.test('format 1 of holds and enrolments opens, and what crashes left goes after a day', async (t) => {
  const w = await world();
  await w.add('x');
  const [hold, draft, run] = ['holds/a.hold', 'layers/a.erofs.b.draft', 'collecting/run'].map((path) =>
    join(w.store, path),
  );
  for (const folder of [run, join(w.store, 'holds'), join(w.store, 'clusters')])
    await mkdir(folder, { recursive: true });
  await writeFile(hold, `{"format":1,"layers":["${digest('x')}"],"names":["cache:a"]}`);
  await writeFile(draft, '');
  await writeFile(join(w.store, 'clusters/old.json'), '{"format":1,"description":"/root/.rollbox on host7"}');
  await t.rejects(w.gc(), { message: /old +\/root\/.rollbox on host7/ });
  t.match(await w.gc({ forget: ['old'] }), { layers: 0, leftovers: 0, heldLayers: 1 });
  for (const path of [hold, draft, run]) await age(path, 2 * ABANDONED_MS);
  t.match(await w.gc(), { layers: 1, leftovers: 3 });
  t.same([hold, draft, run].filter(existsSync), []);
});

await t.test('pages give every image once, also on another node', async (t) => {
  const w = await world();
  await mkdir(join(w.store, 'images'));
  const names = Array.from({ length: 150 }, (_, at) => `image${at}`);
  for (const name of names) {
    const record = { format: 1, name, ...SCRATCH_IMAGE, env: { LONG: 'x'.repeat(10_000) } };
    await writeFile(recordPath(w.store, name), JSON.stringify(record));
  }
  const first = await w.images.list(null);
  const second = await w.open('ours').list(first.next);
  const third = await w.images.list(second.next);
  const pages = [first, second, third];
  while (pages.at(-1).next) pages.push(await w.images.list(pages.at(-1).next));
  t.same(pages.flatMap(({ images }) => images.map(({ name }) => name)).sort(), names.sort());
  await t.rejects(w.images.list('nonsense'), { code: 'invalid' });
});

await t.test('a name whose write was given up on keeps its layers, since it may still land', async (t) => {
  const w = await world();
  for (const [text, code] of [
    ['in doubt', 'unavailable'],
    ['refused', 'invalid'],
  ] as const) {
    const items = { layers: [await w.add(text)], names: [] };
    await t.rejects(
      holdToName(w.store, items, () => Promise.reject(failure(code, text))),
      { code },
    );
  }
  while ((await w.holds()).length > 1) await new Promise(setImmediate);
  await w.gc();
  t.same(['in doubt', 'refused'].filter(w.has), ['in doubt']);
});
