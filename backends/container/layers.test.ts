import { mkdir, mkdtemp, readFile, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { launcherCgroup } from '../host/cgroup-tree.js';
import { processesIn } from '../host/delegation.js';
import { buildPrograms } from '../host/programs.js';
import { runTool } from '../host/tools.js';
import { ensureBaseImage } from '../images/base.js';
import { addLayer, layerPath, readImage, saveImage } from '../images/store.js';
import { STORE, TestBackend } from './testing/test-backend.js';

// A store of its own, which borrows the base layer and the programs.
await ensureBaseImage({ store: STORE });
await buildPrograms({ store: STORE });
const store = await mkdtemp(join(tmpdir(), 'rollbox-store-'));
t.teardown(() => rm(store, { recursive: true }));
const base = await readImage(STORE, 'base');
await mkdir(join(store, 'layers'));
await symlink(join(STORE, 'programs'), join(store, 'programs'));
await symlink(layerPath(STORE, base.layers[0]), layerPath(store, base.layers[0]));
await saveImage(store, base);

/** An image of one layer that holds /top and /NAME. Gives the layer's digest. */
async function addImage(name: string): Promise<string> {
  const folder = await mkdtemp(join(store, 'tree-'));
  for (const file of ['top', name]) await writeFile(join(folder, file), name);
  await runTool('mkfs.erofs', [`${folder}.erofs`, folder]);
  const digest = await addLayer(store, `${folder}.erofs`);
  await saveImage(store, { name, layers: [digest], env: {}, user: 'root', workdir: '/' });
  return digest;
}

await t.test('layers stack in order, past the number that stay mounted', async (t) => {
  const node = await TestBackend.open(t, { store });
  const names = Array.from({ length: 34 }, (_, index) => `layer${index}`);
  await Promise.all(names.map(addImage));
  const tall = await node.create('tall', { image: await node.backend.resolve('base', names) });
  const [launcher] = await processesIn(launcherCgroup(await node.tree()));
  const mounts = await readFile(`/proc/${launcher}/mountinfo`, 'utf8');
  t.equal(mounts.match(/ \/dev\/pts\/l\//g).length, 32);
  t.equal(await tall.text('cat /top; echo; ls -d /layer* | wc -l; cat /layer0'), 'layer33\n34\nlayer0');

  const image = await node.backend.resolve('base', ['layer0', 'layer1', 'layer0']);
  t.equal(await (await node.create('short', { image })).text('cat /top'), 'layer0');
});

await t.test("a missing or damaged layer is the platform's fault, until it is back", async (t) => {
  const node = await TestBackend.open(t, { store });
  const path = layerPath(store, await addImage('flaky'));
  const image = await node.backend.resolve('base', ['flaky']);
  await rename(path, `${path}.away`);
  await t.rejects(node.create('a', { image }), { code: 'layer-unreadable', message: /No such file/ });
  await node.backend.destroy('a');
  await writeFile(path, Buffer.alloc(8192));
  await t.rejects(node.create('a', { image }), { code: 'layer-unreadable', blame: 'platform' });
  await node.backend.destroy('a');
  await rename(`${path}.away`, path);
  t.equal(await (await node.create('a', { image })).text('cat /top'), 'flaky');
});
