import { readFileSync } from 'node:fs';
import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { pidOf } from '../host/qemu/qemu-process.js';
import { CACHE } from '../host/qemu/toolkit.js';
import { type MemoryImage, imageOf, memoryOf } from '../images/memory-image.js';
import { packFolder } from '../images/pack.js';
import { addLayer, saveImage } from '../images/store.js';
import { RemoteStore } from '../images/testing/remote-store.js';
import {
  type Driver,
  MiB,
  Site,
  errorOf,
  exec,
  gate,
  patternSource,
  ran,
  sourceOf,
  until,
} from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';
import { PARTS } from './memory/parts.js';
import { ownMachineStore } from './testing/own-store.js';

const store = await ownMachineStore(t);
const node = await TestMachines.open(t, MicrovmBackend, { store });
/** Follows the backend through `reopen`. */
const site = new Site(new Proxy(node.backend, { get: (_, name) => bound(name as 'create') }));
const bound = (name: 'create'): unknown => node.backend[name].bind?.(node.backend) ?? node.backend[name];

const BLOCK_MB = 32;
/** Holds a block of memory that is in no file, and gives its hash and a count to each who asks. */
const SERVER = `
import hashlib, os
block = os.urandom(${BLOCK_MB} << 20)
os.mkfifo('/ask'); os.mkfifo('/answer'); print('up', flush=True)
for count in range(1, 100):
    open('/ask').read()
    print('asked', flush=True)
    with open('/answer', 'w') as answer: answer.write(f'{hashlib.md5(block).hexdigest()} {count}')`;
const ask = (box: Driver): Promise<string> => box.text('echo > /ask; cat /answer');

const fork = ({ placement }: Driver): Promise<ResolvedImage> =>
  node.backend.snapshot(placement.id, placement.spec.image, undefined, 'memory');
const changed = (changes: Partial<MemoryImage>): ResolvedImage =>
  imageOf({ ...memoryOf(image)!, ...changes });

const parent = await site.sandbox(t);
await parent.guest.setSecrets({ TOKEN: 'hunter22' });
await parent.text('head -c 3M /dev/urandom > /data; md5sum /data > /data.md5; sync');
await parent.shell('generation=1');
const server = parent.start(exec(['python3', '-c', SERVER]));
await parent.printed(server.number, 'up');
const stalling = patternSource(MiB, (offset) => offset > 0 && new Promise(() => {}));
const fed = parent.start(
  exec('echo $$ > /fed; head -c1 > /dev/null; echo fed; cat > /dev/null; touch /whole', { stdin: stalling }),
);
await parent.printed(fed.number, 'fed');
const [hash] = (await ask(parent)).split(' ');
const image = await fork(parent);
await node.backend.destroy(parent.placement.id);

await saveImage(store, { ...image, name: 'saved', layers: [...image.layers] });
const first = await site.sandbox(t, { image });

await t.test('children outlive their parent, share its pages, and go their own ways', async (t) => {
  // As on a node whose unpacked copy of the base image is another.
  const slots = memoryOf(image)!.slots.map((slot) => ({ ...slot, uuid: 'other' }));
  t.equal(slots.length, 1);
  const beforeS = Math.floor(Date.now() / 1000);
  const second = await site.sandbox(t, { image: changed({ slots }) });
  const [dateS, random] = (await second.text('date +%s; od -An -N16 -tx8 /dev/urandom')).split('\n');
  t.ok(Number(dateS) >= beforeS - 1 && Number(dateS) <= Date.now() / 1000 + 1, `${dateS} is the time`);
  t.not(await first.text('od -An -N16 -tx8 /dev/urandom'), random.trim());
  t.same(
    [await ask(first), await ask(second), await ask(second)],
    [2, 2, 3].map((count) => `${hash} ${count}`),
  );
  t.equal(await second.text('md5sum -c /data.md5; git --version | cut -c-3; rm /data'), '/data: OK\ngit');

  const maps = readFileSync(
    `/proc/${pidOf(node.backend.runner.folderOf(second.placement.id))}/smaps`,
    'utf8',
  );
  const sharedKiB = [...maps.matchAll(/\/base\/memory\n[^]*?Shared_Clean: +(\d+)/g)].map(([, size]) =>
    Number(size),
  );
  t.ok(
    sharedKiB.reduce((sum, size) => sum + size, 0) > BLOCK_MB * 1024,
    'the block that both have read is shared',
  );
});

await t.test('a command that lacks some of its stdin is killed in a child', async (t) => {
  await first.text('while kill -0 $(cat /fed); do sleep 0.1; done');
  t.notOk(await first.holds('test -e /whole'));
});

await t.test("a child has its parent's secrets, and still masks them once they are replaced", async (t) => {
  t.equal((await first.shell('echo $TOKEN')).out, 'hunter22\n');
  await first.guest.setSecrets({ TOKEN: 'swordfish' });
  t.equal((await first.shell('echo $TOKEN')).out, 'swordfish\n');
  t.same(first.guest.secretValues, ['hunter22', 'swordfish']);
});

await t.test("a child's numbers are its own, for input, signals and output", async (t) => {
  const cat = first.start(exec('cat', { keepStdinOpen: true }));
  await first.step({ kind: 'input', step: cat.number, data: sourceOf('said\n'), end: false });
  t.equal(await first.printed(cat.number, 'said'), 'said\n');
  await first.step({ kind: 'signal', step: cat.number, signal: 'SIGTERM' });
  t.equal(ran(await cat.end).outcome, 'signaled');
  first.guest.acknowledge(cat.number);
  const { stdout } = await first.guest.output(server.number, 0, 0, 0);
  t.equal(stdout.data.length, 0, "the server's output is nobody's");
});

await t.test(
  'a paused child is adopted with its steps, and its children have all its processes',
  async (t) => {
    await first.shell('generation=$((generation + 1))');
    const work = exec(`echo once >> /log; echo held; ${gate('/go')}; echo ended | tee -a /log`);
    const open = first.start(work);
    await first.printed(open.number, 'held');
    await node.backend.freeze(first.placement.id);
    await node.backend.reclaim(first.placement.id, 'memory');
    t.equal(node.backend.guestOf(first.placement.id).machine.state, 'saved');
    await node.reopen();
    await site.adopt(first, [open.number]);
    t.equal(first.guest.highWater, open.number);
    await node.backend.thaw(first.placement.id);
    const joined = first.guest.run(open.number, work);
    t.equal(await ask(first), `${hash} 3`);

    const later = await fork(first);
    t.equal(later.layers.length, image.layers.length, 'a chain of forks does not grow');
    t.equal(await first.text('touch /go'), '');
    t.equal(ran(await joined).out, 'held\nended\n');
    const grandchild = await site.sandbox(t, { image: later });
    await site.adopt(grandchild, []);
    t.equal(grandchild.guest.highWater, 0);
    t.equal((await grandchild.shell('echo $generation')).out, '2\n');
    t.equal(await ask(grandchild), `${hash} 4`);
    const log = await grandchild.text('touch /go; until grep -q ended /log; do sleep 0.1; done; cat /log');
    t.equal(log, 'once\nended');
    await grandchild.step({ kind: 'kill-all' });
    t.notOk(await grandchild.holds("grep -qs '^python3' /proc/*/comm"), 'kill-all ends what it inherited');
  },
);

await t.test('where the memory cannot go on, the error says why', async (t) => {
  t.match(await errorOf(site.sandbox(t, { image, memoryMb: 512 })), {
    code: 'invalid',
    message: /memoryMb 1024, not 512/,
  });
  t.match(await errorOf(site.sandbox(t, { image: changed({ template: '1x2048-other' }) })), {
    code: 'start-failed',
    blame: 'platform',
    message: /another kind of machine/,
  });

  t.strictSame(await node.backend.resolve('saved', []), image);
  const { backend: containers } = node.containers;
  t.match(await errorOf(containers.resolve('saved', [])), { code: 'unsupported', message: /only a microVM/ });
  t.match(await errorOf(node.backend.resolve('saved', ['base'])), { message: /cannot be stacked/ });
  t.match(await errorOf(node.backend.resolve('base', ['saved'])), { message: /cannot be stacked/ });

  const folder = await mkdtemp(join(store, 'tree-'));
  for (const name of Object.values(PARTS)) await symlink(`${folder}.erofs`, join(folder, name));
  await packFolder(folder, `${folder}.erofs`);
  const links = changed({ stateLayer: await addLayer(store, `${folder}.erofs`) });
  t.match(await errorOf(site.sandbox(t, { image: links })), {
    code: 'invalid',
    message: /does not hold one/,
  });
});

await t.test(
  "a container starts from a microVM's snapshot, and a microVM from the container's",
  async (t) => {
    const containers = new Site(node.containers.backend);
    await first.text('rm /etc/issue; chown 7:8 /data');
    const files = await node.backend.snapshot(first.placement.id, image);
    const container = await containers.sandbox(t, { image: files });
    const look = 'md5sum -c /data.md5; stat -c %u:%g /data; test -e /etc/issue || echo gone';
    t.equal(await container.text(`${look}; echo passed > /through`), '/data: OK\n7:8\ngone');
    const back = await site.sandbox(t, {
      image: await containers.backend.snapshot(container.placement.id, files),
    });
    t.equal(await back.text(`${look}; cat /through`), '/data: OK\n7:8\ngone\npassed');
  },
);

await t.test('a node with no template and no copy of its own, through a shared store', async (t) => {
  const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
  const remote = await RemoteStore.start(folder, { seed: store });
  t.teardown(() => remote.stop().then(() => rm(folder, { recursive: true })));
  const other = await TestMachines.open(t, MicrovmBackend, { store: remote.store });
  t.teardown(() => remote.line.set('up'));
  await mkdir(join(other.home, CACHE));
  for (const name of ['kernel', 'accelerator.json'])
    await symlink(join(store, CACHE, name), join(other.home, CACHE, name));
  await until('the store answers', () => other.backend.resolve('saved', []).catch(() => null));

  const child = await new Site(other.backend).sandbox({ teardown() {} }, { image });
  t.equal((await child.shell('echo $generation; md5sum -c /data.md5')).out, '1\n/data: OK\n');
  t.comment(`${Math.round(remote.line.sentBytes / MiB)} MiB were fetched`);

  remote.line.set('failing');
  t.match(await errorOf(ask(child)), { code: 'lost', blame: 'platform' }, 'memory that cannot be read');
  t.equal(await other.backend.crashOf(child.placement.id), null);
});
