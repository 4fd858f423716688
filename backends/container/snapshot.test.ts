// What the contract's rows leave out: full stacks, stored layers, and snapshots that fail.
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { LIMITS } from '../../actors/protocol/limits.js';
import { runTool } from '../host/tools.js';
import { addLayer } from '../images/store.js';
import { type Driver, Site, errorOf } from '../testing/driver.js';
import { GENERATIONS, describeFiles } from '../testing/snapshot-rows.js';
import { sandboxFolder } from './folders.js';
import { ownStore } from './testing/own-store.js';
import { CHECKOUT, TestBackend } from './testing/test-backend.js';

const store = await ownStore(t);
const node = await TestBackend.open(t, { store });
const site = new Site(node.backend);
const base = await node.backend.resolve('base', []);

const snapshot = ({ placement }: Driver, signal?: AbortSignal) =>
  node.backend.snapshot(placement.id, placement.spec.image, signal);
const scratchOf = (box: Driver): string => join(sandboxFolder(node.home, box.placement.id), 'snapshot');

async function layerOf(bytes: Uint8Array): Promise<string> {
  const file = join(await mkdtemp(join(store, 'made-')), 'layer');
  await writeFile(file, bytes);
  return addLayer(store, file);
}

await t.test('a full stack merges its top snapshot, and refuses if it has none', async (t) => {
  const empty = await mkdtemp(join(store, 'empty-'));
  await runTool('mkfs.erofs', [`${empty}.erofs`, empty]);
  const bytes = await readFile(`${empty}.erofs`);
  const padding = await Promise.all(
    Array.from({ length: LIMITS.layers - base.layers.length }, (_, index) =>
      layerOf(Buffer.concat([bytes, Buffer.alloc(4096, index)])),
    ),
  );
  const full = await site.sandbox(t, { image: { layers: [...base.layers, ...padding] } });
  t.strictSame(await snapshot(full), full.placement.spec.image);
  await full.text('touch /x');
  t.match(await errorOf(snapshot(full)), { code: 'unsupported', message: /128 layers/ });

  let box = await site.sandbox(t, { image: { layers: [...base.layers, ...padding.slice(1)] } });
  for (const [index, script] of GENERATIONS.entries()) {
    await box.text(
      `set -e; mkdir -p /w; touch /w/link${index}; ln /w/link${index} /w/too${index}; ${script}`,
    );
    const seen = await describeFiles(box);
    box = await site.sandbox(t, { image: await snapshot(box) });
    t.equal(box.placement.spec.image.layers.length, LIMITS.layers);
    t.strictSame(await describeFiles(box), seen, `generation ${index + 1}`);
  }
});

// As a release has written it. It must keep working: add new samples, never make this one again.
await t.test('a stored snapshot of format 1', async (t) => {
  const sample = await readFile(join(CHECKOUT, 'backends/container/testing/snapshot-format-1.erofs.gz'));
  const box = await site.sandbox(t, {
    image: { layers: [...base.layers, await layerOf(gunzipSync(sample))] },
  });
  t.equal(
    await box.text('cat /etc/hosts; stat -c "%a %u" / /kept; test ! -e /etc/hostname'),
    'mine\n751 0\n4755 12',
  );
});

await t.test(
  "a store that cannot be written is the platform's fault, and the sandbox works on",
  async (t) => {
    const box = await site.sandbox(t);
    await box.text('echo 1 > /x');
    const layers = join(store, 'layers');
    await rename(layers, `${layers}.away`);
    await writeFile(layers, '');
    const error = await errorOf(snapshot(box)).finally(async () => {
      await rm(layers);
      await rename(`${layers}.away`, layers);
    });
    t.match(error, { blame: 'platform' });
    t.notOk(existsSync(scratchOf(box)));
    t.equal(await box.text('cat /x'), '1');
    t.equal((await snapshot(box)).layers.length, base.layers.length + 1);
  },
);

await t.test('a snapshot that is given up leaves nothing', async (t) => {
  const box = await site.sandbox(t);
  await box.text('echo 2 > /x');
  const before = await readdir(join(store, 'layers'));
  const stop = new AbortController();
  const attempt = snapshot(box, stop.signal);
  stop.abort();
  t.match(await errorOf(attempt), { blame: 'platform' });
  t.notOk(existsSync(scratchOf(box)));
  t.strictSame(await readdir(join(store, 'layers')), before);
  t.equal(await box.text('cat /x'), '2');
});

await t.test("the next daemon clears a dead one's scratch", async (t) => {
  const box = await site.sandbox(t);
  await mkdir(scratchOf(box));
  await writeFile(join(scratchOf(box), 'half'), 'a layer');
  await site.adopt(box, []);
  t.notOk(existsSync(scratchOf(box)));
});
