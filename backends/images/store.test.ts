import { createHash } from 'node:crypto';
import { mkdir, mkdtemp, readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { hasBaseImage } from './base.js';
import { addLayer, imageNames, layerPath, readImage, resolveImage, saveImage } from './store.js';
import { contentName } from '../../actors/protocol/images.js';

const sha256 = (text: string) => createHash('sha256').update(text).digest('hex');
const digest = (text: string) => `sha256:${sha256(text)}`;
const image = (name: string, ...layers: string[]) => {
  return { name, layers: layers.map(digest), env: { FROM: name }, user: 'root', workdir: '/' };
};

async function emptyStore(t): Promise<string> {
  const store = await mkdtemp(join(tmpdir(), 'rollbox-store-'));
  t.teardown(() => rm(store, { recursive: true }));
  return store;
}

async function put(store: string, record: ReturnType<typeof image>): Promise<void> {
  await mkdir(join(store, 'layers'), { recursive: true });
  for (const layer of record.layers) await writeFile(layerPath(store, layer), '');
  await saveImage(store, record);
}

/** Format 1, as releases have written it. It must keep opening. */
const SAMPLE = `{
  "format": 1,
  "name": "base",
  "layers": ["sha256:ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"],
  "env": { "LANG": "C.UTF-8" },
  "user": "root",
  "workdir": "/",
  "recipe": "0f"
}`;

await t.test('stored records open, and bad ones say what is wrong', async (t) => {
  const store = await emptyStore(t);
  await mkdir(join(store, 'images'));
  const resolveFrom = async (text: string) => {
    await writeFile(join(store, 'images', `${sha256('base')}.json`), text);
    return resolveImage(store, 'base', []);
  };
  t.same(await resolveFrom(SAMPLE), {
    layers: [digest('a')],
    env: { LANG: 'C.UTF-8' },
    user: 'root',
    workdir: '/',
  });
  const sample = await resolveImage(store, 'base', []);
  t.same(await resolveImage(store, contentName(sample), []), sample, 'also by its id');
  await t.rejects(resolveFrom(SAMPLE.replace('"format": 1', '"format": 2')), { code: 'unsupported' });
  await t.rejects(resolveFrom(SAMPLE.slice(0, 40)), { blame: 'platform', message: /damaged/ });
  await t.rejects(resolveFrom(SAMPLE.replace('sha256:', '../')), { message: /"layers.0"/ });
  await put(store, image('good', 'a'));
  t.same(await imageNames(store), ['good']);
});

await t.test('layers stack bottom to top, under the settings of the image', async (t) => {
  const store = await emptyStore(t);
  for (const record of [image('base', 'a'), image('tools', 'a', 'b'), image('../x y', 'c')]) {
    await put(store, record);
  }
  t.same(await resolveImage(store, 'base', ['tools', '../x y']), {
    layers: ['a', 'b', 'c'].map(digest),
    env: { FROM: 'base' },
    user: 'root',
    workdir: '/',
  });
  await put(store, image('sibling', 'a', 'd'));
  const stack = async (from: string, ...layers: string[]) => (await resolveImage(store, from, layers)).layers;
  t.same(await stack('tools', 'sibling'), ['a', 'b', 'd'].map(digest), 'a shared base stays at the bottom');
  t.same(
    await stack('base', '../x y', 'tools', '../x y'),
    ['a', 'b', 'c'].map(digest),
    'the last mention wins',
  );
  t.same(await stack('scratch'), []);
  await put(store, image('tall', ...Array.from({ length: 128 }, (_, index) => String(index))));
  await t.rejects(resolveImage(store, 'base', ['tall']), { code: 'unsupported', message: /129 layers/ });
});

await t.test('an unknown name is not-found, with what there is', async (t) => {
  const store = await emptyStore(t);
  await t.rejects(resolveImage(store, 'base', []), { code: 'not-found', message: /store is empty/ });
  await put(store, image('base', 'a'));
  await t.rejects(resolveImage(store, 'bsae', []), {
    code: 'not-found',
    message: /image named "bsae".*"base"/,
  });
  await t.rejects(resolveImage(store, 'base', ['x']), { code: 'not-found', message: /layer named "x"/ });
});

await t.test('writers at once leave one whole layer and one whole record', async (t) => {
  const store = await emptyStore(t);
  await writeFile(join(store, 'input'), 'a');
  const writers = Array.from({ length: 8 }, async () => {
    const added = await addLayer(store, join(store, 'input'));
    await saveImage(store, { ...image('same'), layers: [added] });
    return (await readImage(store, 'same')).layers;
  });
  t.same(await Promise.all(writers), Array(8).fill([digest('a')]));
  t.equal(await readFile(layerPath(store, digest('a')), 'utf8'), 'a');
  t.equal((await readdir(join(store, 'layers'))).length, 1);
  t.equal((await readdir(join(store, 'images'))).length, 2, 'under the name and the id');
});

await t.test(
  "base is rebuilt if it is old or has lost its layer, but not if it is the operator's",
  async (t) => {
    const store = await emptyStore(t);
    await put(store, image('base', 'a'));
    await rm(layerPath(store, digest('a')));
    t.notOk(await hasBaseImage(store));
    await writeFile(join(store, 'input'), 'a');
    await addLayer(store, join(store, 'input'));
    t.ok(await hasBaseImage(store));
    await saveImage(store, { ...image('base', 'a'), recipe: 'older' });
    t.notOk(await hasBaseImage(store));
  },
);
