// Imported images as a sandbox sees them.
import { mkdir, readFile, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { runTool } from '../../../backends/host/tools.js';
import { importImage } from '../../../backends/images/import/index.js';
import { DESCRIBE_TREE, podmanView } from '../../../backends/images/testing/podman-view.js';
import { LOGIN, startRegistry } from '../../../backends/images/testing/registry.js';
import {
  type Entry,
  busyboxEntries,
  digestOf,
  tarOf,
  writeLayout,
} from '../../../backends/images/testing/tiny-image.js';
import { nodeWithOwnStore } from '../../testing/own-store.js';
import { until } from '../../testing/test-node.js';

const { node, folder, store } = await nodeWithOwnStore(t);
const scratch = join(folder, 'scratch');
const IMPORT = ['image', 'import', '--scratch', scratch];
const [registry] = await Promise.all([startRegistry(join(folder, 'registry'), { login: true }), node.up()]);
t.teardown(() => registry.stop());
const client = await node.connect();

async function imported(name: string, layers: Entry[][], config?: object): Promise<string> {
  const source = writeLayout(join(folder, name), { layers: layers.map(tarOf), config });
  return (await importImage({ store, scratch, source })).name;
}

/** cap_net_raw=ep */
const CAPABILITY = Buffer.from('0100000200200000000000000000000000000000', 'hex');
const files = (...paths: string[]): Entry[] =>
  paths.map((path) => ({ path, data: /\/$|\.wh\./.test(path) ? '' : path }));

const VARIED: Entry[][] = [
  [
    ...files(
      't/',
      't/d/',
      't/d/old',
      't/d/sub/',
      't/d/sub/old',
      't/gone',
      't/tree/',
      't/tree/leaf',
      't/back',
    ),
    ...files('t/was-file', 't/was-folder/', 't/was-folder/old', 't/né 名\n', `t/${'long'.repeat(60)}`),
    { path: Buffer.from('t/latin-\xe9', 'latin1') },
    { path: 't/home/', uid: 1234, gid: 99, mode: 0o2750, xattrs: { 'user.folder': 'yes' } },
    { path: 't/home/own', uid: 100_000, gid: 65_534, mode: 0o600, mtime: 1 },
    { path: 't/sticky/', mode: 0o1777 },
    { path: 't/setuid', uid: 7, gid: 8, mode: 0o6755, data: 'x'.repeat(10_000) },
    { path: 't/hard', type: 'link', target: 't/setuid', uid: 7, gid: 8, mode: 0o6755 },
    { path: 't/ping', mode: 0o755, xattrs: { 'security.capability': CAPABILITY, 'user.note': 'a\0b' } },
    { path: 't/soft', type: 'symlink', target: '/etc/nowhere', uid: 5, gid: 6 },
    { path: 't/fifo', type: 'fifo', mode: 0o640 },
  ],
  [
    ...files('t/', 't/d/', 't/d/new', 't/d/.wh..wh..opq', 't/.wh.gone', 't/.wh.tree', 't/.wh.back'),
    ...files('t/was-file/', 't/was-file/new', 't/was-folder'),
  ],
  files('t/', 't/back', 't/tree/', 't/tree/again'),
];

await t.test('every kind of source shows what Podman shows', async (t) => {
  const layout = writeLayout(join(folder, 'varied'), { layers: VARIED.map(tarOf) });
  const reference = await registry.push(layout, 'team/varied:1');
  const podman = await podmanView(join(folder, 'podman'), reference, '/t');
  t.same(podman.description.match(/^b'\.\/(d\/\w+|gone|.*\.wh\.)/gm), ["b'./d/new"]);
  t.match(podman.description, /ping.*security\.capability.*user\.note/);

  const login = ['--username', LOGIN.username, '--password-stdin'];
  const id = (await node.succeed([...IMPORT, reference, ...login], { input: `${LOGIN.password}\n` })).trim();
  t.match(await client.images.find(reference), { id });
  for (const [source, name] of [
    [layout, 'varied'],
    [podman.saved, reference],
  ]) {
    t.match(await importImage({ store, scratch, source }), { name, converted: 0, reused: 3 });
    t.match(await client.images.find(name), { id }, `${source} is the same image`);
  }

  // A writer that pauses, as "docker save" does.
  await runTool('zstd', ['--quiet', podman.tarball]);
  const piped = node.launchCli([...IMPORT, '-', 'piped'], { input: null });
  await until(
    'the import reads',
    async () => (await runTool('find', [scratch, '-ignore_readdir_race', '-name', 'input'])) !== '',
  );
  piped.child.stdin!.end(await readFile(`${podman.tarball}.zst`));
  t.match(await piped.ended, { code: 0 });
  await importImage({ store, scratch, source: podman.tree });

  for (const name of [id, 'piped', 'tree']) {
    const box = await client.sandbox({ layers: [name] });
    t.equal((await box.exec(['python3', '-c', DESCRIBE_TREE, '/t'])).stdout, podman.description, name);
  }
});

await t.test(
  "a broken USER is the caller's fault, unless a workload broke it or a build mends it",
  async (t) => {
    const image = await imported('nameless', [busyboxEntries()], { User: 'app' });
    const unfit = {
      code: 'invalid',
      blame: 'caller',
      message: /could not start\. The image's USER is "app"/,
    };
    await t.rejects(client.sandbox({ name: 'app', image }), unfit);

    const run = 'mkdir -p /etc; echo app:x:7:7::/: > /etc/passwd';
    const mended = await client.images.build({ from: image, steps: [{ run, user: 'root' }] });
    const parent = await client.sandbox({ name: 'app', image: mended.id });
    t.equal((await parent.exec('id -u')).stdout, '7\n');
    await parent.exec('rm /etc/passwd', { user: 'root' });
    const [child] = await parent.fork(1);
    await t.rejects(child.exec('true'), { code: 'cannot-start', blame: 'workload' });
  },
);

await t.test('100 layers run', async (t) => {
  const steps = Array.from({ length: 99 }, (_, index): Entry[] => [
    ...files('n/', `n/${index}`, ...(index % 2 ? [`n/.wh.${index - 1}`] : [])),
    { path: 'top', data: String(index) },
  ]);
  const image = await imported('hundred', [busyboxEntries(), ...steps]);
  t.equal(new Set((await client.images.find(image)).layers).size, 100);
  const [child] = await (await client.sandbox({ image })).fork(1);
  t.equal((await child.exec('echo $(cat /top /n/1) $(ls /n | wc -l)')).stdout, '98n/1 50\n');
});

await t.test('a layer takes from those below what it leaves unsaid', async (t) => {
  const lower = [
    ...busyboxEntries(),
    { path: 'home/', uid: 5, mode: 0o700 },
    { path: 'old', data: 'old', uid: 6 },
  ];
  const upper: Entry[] = [
    ...files('home/new', 'tmp/new', 'own/.wh.never'),
    { path: 'link', type: 'link', target: 'old' },
  ];
  const box = await client.sandbox({ image: await imported('unsaid', [lower, upper]) });
  const { stdout } = await box.exec('stat -c "%n %a %u" /home /tmp /link; cat /link; ls -A /own');
  t.equal(stdout, '/home 700 5\n/tmp 1777 0\n/link 644 6\nold');

  const other = await client.sandbox({
    image: await imported('other', [[...lower, { path: 'home/', uid: 9 }], upper]),
  });
  t.equal(
    (await other.exec('stat -c "%a %u" /home')).stdout,
    '755 9\n',
    'on another base it is converted anew',
  );

  const afresh = [lower, files('home/old'), [...files('home/new', '.wh..wh..opq'), ...busyboxEntries()]];
  const fresh = await client.sandbox({ image: await imported('afresh', afresh) });
  t.equal((await fresh.exec('ls /home; [ -e /old ] || echo gone')).stdout, 'new\ngone\n', 'an opaque root');
});

await t.test('links in an image lead a starting sandbox nowhere on the host', async (t) => {
  const outside = join(folder, 'outside');
  await mkdir(outside);
  const links = ['etc', 'work'].map((path): Entry => ({ path, type: 'symlink', target: outside }));
  const layer = [...busyboxEntries(), { path: `${outside}/` }, ...links];
  const box = await client.sandbox({ image: await imported('links', [layer], { WorkingDir: '/work/here' }) });
  t.match(await box.exec('touch file && pwd -P'), { stdout: `${outside}/here\n`, exitCode: 0 });
  t.same(await readdir(outside), []);
});

await t.test('the command refuses what it cannot do', async (t) => {
  t.match(await node.cli([...IMPORT, 'ubuntu']), { code: 2, stdout: /^$/, stderr: /begins with its host/ });
  const env = {
    ROLLBOX_URL: node.file.url,
    ROLLBOX_TOKEN: node.file.token,
    ROLLBOX_STORE: '',
    ROLLBOX_HOME: join(folder, 'away'),
  };
  const viaNode = await node.cli(['image', 'import', `${registry.host}/team/varied:1`], { env });
  t.match(viaNode, { code: 2, stderr: /--registries/ }, 'without a store it asks a node');
});

await t.test("what a project imports, here or through a node, is that project's alone", async (t) => {
  await node.up(['--registries', registry.host]);
  await client.projects.create('team');
  const { token } = await client.credentials.issue({ project: 'team' });
  const team = await node.connect({ token });
  const source = writeLayout(join(folder, 'private'), {
    layers: [busyboxEntries(), files('private')].map(tarOf),
  });
  const env = { ROLLBOX_TOKEN: token };
  t.match(await node.cli([...IMPORT, source], { env }), { code: 2, stderr: /NAME/ });
  const image = (await node.succeed([...IMPORT, source, 'local'], { env })).trim();
  t.equal((await (await team.sandbox({ image })).exec('cat /private')).stdout, 'private');
  await team.images.import(`${registry.host}/team/varied:1`, { name: 'pulled', credentials: LOGIN });

  const listed = (env = {}) => node.succeed(['image', 'ls'], { env });
  t.match(await listed({ ROLLBOX_PROJECT: 'team' }), /^local .*^pulled /ms);
  t.notMatch(await listed(), /local|pulled/);

  await client.projects.create('rival');
  const rival = await node.connect({ project: 'rival' });
  const secret = tarOf(files('private'));
  const pull = async (name: string, layer: Buffer) => {
    const layout = writeLayout(join(folder, name), { layers: [layer], diffIds: [digestOf(secret)] });
    return rival.images.import(await registry.push(layout, `rival/${name}:1`), { credentials: LOGIN });
  };
  await t.rejects(pull('claimed', tarOf([])), { code: 'invalid', message: /digest is not/ });
  t.same(await rival.images.find(`${registry.host}/rival/claimed:1`), null, "a layer's id is not enough");
  t.equal((await pull('held', secret)).layers[0], (await team.images.find(image)).layers[1], 'its bytes are');
});
