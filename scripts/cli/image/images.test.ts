// Image names, imports by a node and collection, through the SDK and the command line, on a store of the test's own.
import { existsSync } from 'node:fs';
import { mkdtemp, readFile, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { packFolder } from '../../../backends/images/pack.js';
import { addLayer, layerPath, saveImage } from '../../../backends/images/store.js';
import { LOGIN, startRegistry } from '../../../backends/images/testing/registry.js';
import { tarOf, writeLayout } from '../../../backends/images/testing/tiny-image.js';
import { nodeWithOwnStore } from '../../testing/own-store.js';
import { until } from '../../testing/test-node.js';

const { node, folder, store, base } = await nodeWithOwnStore(t);
const registry = await startRegistry(join(folder, 'registry'), { login: true });
t.teardown(() => registry.stop());
const authFile = join(folder, 'auth.json');
const auth = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64');
await writeFile(authFile, JSON.stringify({ auths: { [registry.host]: { auth } } }));
await node.up(['--registries', registry.host, '--registry-auth', authFile, '--log-level', 'debug']);
const client = await node.connect();
const { images } = client;

/** Names a layer that holds /version, and gives the layer's path. */
async function toolkit(name: string, version: string): Promise<string> {
  const tree = await mkdtemp(join(folder, 'tree-'));
  await writeFile(join(tree, 'version'), version);
  await packFolder(tree, `${tree}.erofs`);
  const digest = await addLayer(store, `${tree}.erofs`);
  await saveImage(store, { name, layers: [digest], env: {}, user: 'root', workdir: '/' });
  return layerPath(store, digest);
}

async function collect(): ReturnType<typeof images.gc> {
  await until(
    'holds are released',
    async () => !(await readdir(join(store, 'holds'))).join().includes('.hold'),
  );
  return images.gc();
}

await t.test('moving or removing a name changes no rollout and no resume', async (t) => {
  const one = await toolkit('tools', 'one');
  const options = { name: 'rollout', layers: ['tools'] };
  const first = await client.sandbox(options);
  t.equal((await first.exec('cat /version')).stdout, 'one');

  const two = await toolkit('tools', 'two');
  t.equal((await first.exec('cat /version')).stdout, 'one');
  t.equal(await node.succeed(['exec', '--layer', 'tools', '--', 'cat', '/version']), 'two');
  const other = await node.connect({ project: 'other' });
  const three = await toolkit('tools', 'three');
  await (await other.sandbox({ name: 'twice', layers: ['tools'] })).stop();
  await (await other.sandbox({ name: 'twice', ifExists: 'restart' })).stop();
  const unused = await toolkit('tools', 'unused');
  t.same(await images.remove('tools'), { removed: true });
  t.match(await collect(), { layers: 1, records: 4 });
  t.same(
    [one, two, three, unused].filter(existsSync),
    [one, two, three],
    'an earlier attempt in another project counts',
  );

  await node.up(['--restart']);
  const again = await client.sandbox(options);
  for (const replayed of [true, true, false])
    t.match(await again.exec('cat /version'), { stdout: 'one', replayed });
  await t.rejects(client.sandbox({ layers: ['tools'] }), { code: 'not-found', blame: 'caller' });

  await client.delete('rollout');
  t.match(await collect(), { layers: 1 });
  t.notOk(existsSync(one));
});

await t.test('define composes, and an id works wherever a name does', async (t) => {
  await toolkit('kit', 'kit');
  const kit = await images.find('kit');
  const settings = { env: { A: '1' }, workdir: '/tmp' };
  const both = await images.define({ name: 'both', from: 'base', layers: [kit.id], settings });
  t.same(both.layers, [...base.layers, ...kit.layers]);
  t.same(both.env, { ...base.env, A: '1' });
  const box = await client.sandbox({ image: both.id });
  t.equal((await box.exec('echo $A $PWD $(cat /version)')).stdout, '1 /tmp kit\n');
  await box.stop();

  const top = await images.define({ from: both.id, above: 'base' });
  t.same([top.name, top.layers], [top.id, kit.layers]);
  t.same((await images.define({ name: 'empty', from: 'scratch' })).layers, []);
  t.same(
    (await images.list()).map(({ name }) => name),
    ['base', 'both', 'empty', 'kit'],
  );
  t.ok((await images.list({ all: true })).some(({ name }) => name === top.id));
  await collect();
  t.ok(await images.find(top.id), 'an image with only an id is lent to its maker');
  t.same(await images.prefetch([top.id, 'kit']), [{ node: node.file.node, readBytes: kit.sizeBytes }]);

  await t.rejects(images.define({ from: 'bsae' }), { code: 'not-found', message: /"bsae"/ });
  for (const name of [both.id, 'scratch', ''])
    await t.rejects(images.define({ name, from: 'base' }), { code: 'invalid' });
  await t.rejects(images.prefetch(['gone']), { code: 'not-found' });
  await t.rejects(images.prefetch(['kit'], { nodes: ['nobody'] }), { code: 'not-found', message: /no node/ });
});

await t.test('the commands print tables, or JSON', async (t) => {
  const { id } = JSON.parse(await node.succeed(['image', 'tag', 'kit', 'odd\x1b name', '--json']));
  t.match(
    await node.succeed(['image', 'ls']),
    new RegExp(`^odd\\\\u001b name +1 +[\\d.]+ KiB +.+ ago +${id}$`, 'm'),
  );
  t.match(await node.cli(['image', 'rm', 'gone', 'odd\x1b name']), {
    code: 2,
    stdout: /^Removed "odd/,
    stderr: /named "gone"/,
  });
  t.match(await node.succeed(['image', 'gc', '--dry-run']), /^Would remove 0 layers \(0 B\)/);
});

await t.test('a node imports from the registries that it allows', async (t) => {
  const layers = [tarOf([{ path: 'version', data: 'pulled' }])];
  const reference = await registry.push(writeLayout(join(folder, 'layout'), { layers }), 'team/kit:1');
  const boxes = await Promise.all([1, 2].map(() => client.sandbox({ layers: [reference] })));
  for (const box of boxes) t.equal((await box.exec('cat /version')).stdout, 'pulled');
  const named = await images.import(reference, { name: 'pulled', credentials: LOGIN });
  t.equal(named.id, (await images.find(reference)).id);

  const from = await registry.push(join(folder, 'layout'), 'team/base:1');
  const built = await images.build({ dockerfile: { text: `FROM ${from}\nENV A=1` } });
  t.same([built.layers, built.env], [named.layers, { A: '1' }], 'FROM imports too');
  t.ok(await images.find(from));

  const wrong = { ...LOGIN, password: 'not the password' };
  await t.rejects(images.import(reference, { credentials: wrong }), { blame: 'caller' });
  await t.rejects(client.sandbox({ image: `${registry.host}/team/kit:2` }), {
    code: 'not-found',
    blame: 'caller',
  });
  const elsewhere = `localhost:${registry.port}/team/kit:1`;
  await t.rejects(client.sandbox({ image: elsewhere }), { code: 'not-found', message: /--registries/ });
  for (const source of [elsewhere, join(folder, 'layout')]) {
    await t.rejects(images.import(source), { code: 'denied', message: /--registries/ });
  }

  await registry.stop();
  await t.rejects(images.import(reference), { code: 'unavailable', blame: 'platform' });
  await t.resolves(client.sandbox({ layers: [reference] }), 'what it has imported needs no registry');

  const files = (await readdir(node.home, { recursive: true })).filter((file) =>
    /\.(log|blk|json)$/.test(file),
  );
  const stored = (
    await Promise.all(files.map((file) => readFile(join(node.home, file), 'latin1').catch(() => '')))
  ).join();
  t.ok(stored.includes(reference) && stored.includes('serving'), 'the journal and the log were read');
  t.same(
    [LOGIN.password, wrong.password, auth].filter((secret) => stored.includes(secret)),
    [],
  );
});
