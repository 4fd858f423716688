// What an import converts, and what it refuses. scripts/cli/image/import.test.ts looks at the results in sandboxes.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, readdir, rm, stat, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import t from 'tap';
import { until } from '../../../scripts/testing/test-node.js';
import { imageNames, layerPath } from '../store.js';
import { LOGIN, startRegistry } from '../testing/registry.js';
import { type Entry, digestOf, tarOf, writeImage, writeIndex, writeLayout } from '../testing/tiny-image.js';
import { type ImportOptions, type Imported, importImage } from './index.js';

const folder = await mkdtemp(join(tmpdir(), 'rollbox-import-test-'));
const [store, scratch, outside] = ['store', 'scratch', 'outside'].map((name) => join(folder, name));
const registry = await startRegistry(join(folder, 'registry'), { login: true });
t.teardown(async () => {
  await registry.stop();
  await rm(folder, { recursive: true });
});

let made = 0;
const newPath = (): string => join(folder, `source-${++made}`);
const layerOf = (data: string): Buffer => tarOf([{ path: 'file', data }]);
const blobOf = (layer: Buffer): string => digestOf(gzipSync(layer, { level: 1 }));
const run = (source: string, options: Partial<ImportOptions> = {}): Promise<Imported> =>
  importImage({ store, scratch, source, ...options });
const jobFolders = async (): Promise<string[]> =>
  (await readdir(scratch)).filter((name) => name.startsWith('rollbox-import-'));

async function fileOf(bytes: Buffer | string): Promise<string> {
  const path = newPath();
  await writeFile(path, bytes);
  return path;
}

await t.test('callers that race download and convert each layer once', async (t) => {
  const [shared, one, two] = ['shared', 'one', 'two'].map(layerOf);
  const first = await registry.push(writeLayout(newPath(), { layers: [shared, one] }), 'race:1');
  const second = await registry.push(writeLayout(newPath(), { layers: [two, shared] }), 'race:2');
  const results = await Promise.all(
    [first, second, first].map((source) => run(source, { credentials: LOGIN })),
  );
  t.equal(
    results.reduce((sum, { converted }) => sum + converted, 0),
    3,
  );
  t.same(results[0].layers, results[2].layers);
  t.equal(results[0].layers[0], results[1].layers[1]);
  const requests = await registry.requests();
  for (const layer of [shared, one, two]) {
    t.equal(requests.filter((request) => request === `GET /v2/race/blobs/${blobOf(layer)}`).length, 1);
  }

  await rm(layerPath(store, results[0].layers[1]));
  const again = await run(first, { credentials: LOGIN });
  t.match(again, { converted: 1, layers: results[0].layers }, 'a collected layer comes back under its hash');
});

await t.test('a registry that refuses, damages or stalls is told apart', async (t) => {
  const layer = layerOf('damaged');
  const reference = await registry.push(writeLayout(newPath(), { layers: [layer] }), 'damaged:1');
  await t.rejects(run(reference, { credentials: { ...LOGIN, password: 'wrong' } }), { code: 'denied' });
  const bytes = await readFile(registry.blobPath(blobOf(layer)));
  bytes[bytes.length - 20] ^= 1;
  await writeFile(registry.blobPath(blobOf(layer)), bytes);
  await t.rejects(run(reference, { credentials: LOGIN }), { code: 'invalid', message: /damaged/ });

  const silent = createServer((socket) => socket.on('error', () => {}).resume()).listen(0, '127.0.0.1');
  t.teardown(() => void silent.close());
  await once(silent, 'listening');
  const source = `127.0.0.1:${(silent.address() as AddressInfo).port}/task`;
  await t.rejects(run(source, { limits: { silenceMs: 100 } }), { code: 'unavailable', blame: 'platform' });
  const stop = new AbortController();
  await t.rejects(run(source, { signal: stop.signal, onProgress: () => stop.abort() }), {
    name: 'AbortError',
  });
  await until('the job has cleaned up', async () => (await jobFolders()).length === 0);
});

await t.test('a layout of several images needs a choice', async (t) => {
  const layout = newPath();
  const image = (tag: string, architecture?: string): ReturnType<typeof writeImage> => ({
    ...writeImage(layout, { layers: [layerOf('one')], architecture, config: { User: architecture ?? tag } }),
    annotations: { 'org.opencontainers.image.ref.name': tag },
  });
  writeIndex(layout, [image('a'), image('b', 's390x'), image('b')]);
  await t.rejects(run(layout), { code: 'invalid', message: /Its names: a, b\./ });
  t.match(await run(`${layout}:b`), { user: 'b' });
  await t.rejects(run(`${layout}:b`, { platform: 'linux/riscv64' }), {
    code: 'unsupported',
    message: /s390x/,
  });
});

await t.test('a damaged or hostile source is refused, and writes nothing', async (t) => {
  await mkdir(outside);
  const kept = join(outside, 'kept');
  await writeFile(kept, 'kept');
  // The user's own, in a scratch folder that the user chose.
  await mkdir(join(scratch, 'job-12345678'));
  const state = async (): Promise<unknown[]> => [
    await readdir(outside),
    (await stat(outside)).ctimeMs,
    (await stat(kept)).ctimeMs,
    await imageNames(store),
    await readdir(join(store, 'layers')),
  ];
  const before = await state();
  const whole = tarOf([{ path: 'a', data: 'a'.repeat(2000) }, { path: 'b' }]);
  const link = (target: string): Entry => ({ path: 'out', type: 'symlink', target });
  // Layers are unpacked in scratch/JOB/TREE.
  const up = '../../../outside';
  const saved = JSON.stringify([{ Config: 'out', Layers: [] }]);
  const archives: [string, Buffer, RegExp, ImportOptions['limits']?][] = [
    ['a path that climbs', tarOf([{ path: `${up}/new` }]), /"\.\."/],
    ['a file through an absolute link', tarOf([link(outside), { path: 'out/kept' }]), /leads nowhere/],
    ['a whiteout through a relative link', tarOf([link(up), { path: 'out/.wh.kept' }]), /leads nowhere/],
    [
      'a hard link to the host',
      tarOf([{ path: 'hard', type: 'link', target: kept }]),
      /no file of the image/,
    ],
    ['a whiteout of the parent', tarOf([{ path: '.wh...' }]), /hides no name/],
    ['a loop of links', tarOf([link('out'), { path: 'out/new' }]), /symbolic links|below a/],
    [
      'a configuration on the host',
      tarOf([link(kept), { path: 'manifest.json', data: saved }]),
      /holds no file/,
    ],
    ['a cut in a file', whole.subarray(0, 1000), /damaged/],
    ['a cut between files', whole.subarray(0, 2560), /cut short/],
    ['a cut in gzip', gzipSync(whole).subarray(0, -4), /cut short/],
    ['an empty file', Buffer.alloc(0), /cut short/],
    ['no archive', Buffer.from('<html>'.repeat(200)), /no tar archive/],
    ['too many bytes', gzipSync(whole), /more than 1999 bytes/, { layerBytes: 1999 }],
    ['too many entries', whole, /more than 1 entries/, { layerEntries: 1 }],
  ];
  for (const [what, bytes, message, limits] of archives) {
    await t.rejects(
      run(await fileOf(bytes), { limits }),
      { code: 'invalid', blame: 'caller', message },
      what,
    );
  }
  const liar = writeLayout(newPath(), { layers: [whole], diffIds: [digestOf(layerOf('not yet seen'))] });
  await t.rejects(run(liar), { code: 'invalid', message: /layer 1 of 1.*its digest is/ });
  const tall = writeLayout(newPath(), { layers: Array<Buffer>(129).fill(whole) });
  await t.rejects(run(tall), { code: 'unsupported', message: /129 layers/ });
  const stranger = writeLayout(newPath(), { layers: [whole], config: { User: '0:16777216' } });
  await t.rejects(run(stranger), { code: 'unsupported', message: /USER/ });
  const odd = writeLayout(newPath(), { layers: [whole], config: { Env: ['__proto__=1'] } });
  await t.rejects(run(odd), { code: 'unsupported', message: /__proto__/ });
  t.same(await state(), before);

  // These are lawful, and mean places in the image.
  const inside = tarOf([
    { path: kept },
    link(outside),
    { path: 'out/new' },
    { ...link(kept), path: 'a' },
    { path: 'a' },
  ]);
  const [layer] = (await run(await fileOf(inside))).layers;
  const over = writeLayout(newPath(), { layers: [inside, tarOf([{ path: 'out/other', uid: 5 }])] });
  t.equal((await run(over)).layers[0], layer);
  t.same((await state()).slice(0, 3), before.slice(0, 3));
  t.same(await jobFolders(), []);
  t.ok(existsSync(join(scratch, 'job-12345678')));
});
