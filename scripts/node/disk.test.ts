// A node whose home is a small file system of its own, which its sandboxes fill.
import {
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { ownStore } from '../../backends/container/testing/own-store.js';
import { roomAt } from '../../backends/host/disk-watch.js';
import { runTool } from '../../backends/host/tools.js';
import type { Client, Sandbox } from '../../sdk/index.js';
import { TestNode, until } from '../testing/test-node.js';

const DISK_FULL = { code: 'disk-full', blame: 'workload' };
const DISK_MB = 256;
/** No filler writes more, so that a mistake here cannot fill the machine's own disk. */
const FILL_MB = 2 * DISK_MB;
const FILL = `head -c ${FILL_MB}M /dev/zero`;
const IS_SMALL = `test $(df -m --output=size / /tmp | sort -n | tail -1) -le ${DISK_MB}`;

const undo: (() => Promise<unknown>)[] = [];
const folder = mkdtempSync(join(tmpdir(), 'rollbox-test-'));
const store = await ownStore(t);
t.teardown(async () => {
  const errors: unknown[] = [];
  for (const work of undo.toReversed()) await work().catch((error) => errors.push(error));
  rmSync(folder, { recursive: true });
  if (errors.length > 0) throw errors[0];
});
const [file, disk] = [join(folder, 'disk.ext4'), join(folder, 'disk')];
let node: TestNode;
let client: Client;
let neighbour: Sandbox;

/** Throws unless the sandbox itself sees a small file system. */
async function open(options: { diskMb?: number } = {}): Promise<Sandbox> {
  const box = await client.sandbox(options);
  if (!(await box.exec(IS_SMALL)).ok) throw new Error('The sandbox is not on the small disk.');
  return box;
}

t.before(async () => {
  mkdirSync(disk);
  await runTool('mke2fs', ['-q', '-t', 'ext4', '-b', '4096', '-m', '5', '-N', '8192', file, `${DISK_MB}M`]);
  await runTool('mount', ['-o', 'loop,errors=continue', file, disk]);
  undo.push(() => runTool('umount', ['--lazy', disk]));
  node = new TestNode({ teardown: (work) => undo.push(work) }, { ROLLBOX_STORE: store });
  mkdirSync(join(disk, 'home'));
  symlinkSync(join(disk, 'home'), node.home);
  await node.up();
  client = await node.connect();
  neighbour = await open();
  await neighbour.exec('head -c 256K /dev/urandom > /kept');
});

const report = async () => (await client.status()).nodes[0]!;
const infoOf = async (box: Sandbox) => (await client.history(box.name)).sandbox;
const roomy = () =>
  until('the disk is roomy', () => roomAt(disk).freeMb > 160 && roomAt(disk).inodesFree > 7000);

const FILLERS = {
  'in one call': () => `fallocate -l ${FILL_MB}M /tmp/big`,
  'heedless of errors': () => `for _ in $(seq ${FILL_MB}); do head -c 1M /dev/zero >> /big; done; sleep 600`,
  'through a deleted file': () => `exec 3>/big; rm /big; ${FILL} >&3; sleep 600`,
  // No inodes are reserved for root, so taking the last would race with the journal.
  'with empty files': () => `mkdir /many; cd /many; seq ${roomAt(disk).inodesFree - 500} | xargs touch`,
};
for (const [how, command] of Object.entries(FILLERS)) {
  await t.test(`a sandbox that fills the disk ${how} is stopped, and blamed`, async (t) => {
    const box = await open();
    await t.rejects(box.exec(command()), { ...DISK_FULL, message: /filling its node's disk: it held \d+/ });
    await t.rejects(box.exec('true'), DISK_FULL);
    await roomy();
    t.has(await neighbour.exec('cp /kept /copy && cmp /kept /copy && rm /copy'), { ok: true });
  });
}

/** A script that waits for the test, which needs no daemon to let it go or to see that it has ended. */
async function gated(box: Sandbox, script: string) {
  await box.exec('touch /gate');
  const gate = join(node.home, 'containers/sandboxes', (await infoOf(box)).id, 'upper/gate');
  const reaches = (size: number) => until(`the gate is at ${size}`, () => statSync(gate).size === size);
  return {
    command: `truncate -s 1 /gate; until [ $(stat -c %s /gate) = 2 ]; do sleep 0.05; done; ${script}; truncate -s 3 /gate`,
    waiting: () => reaches(1),
    release: () => truncateSync(gate, 2),
    ended: () => reaches(3),
  };
}

await t.test('so is one whose background process does it', async (t) => {
  const box = await open();
  const filler = await gated(box, `${FILL} > /big`);
  await box.exec(`(${filler.command}) >/dev/null 2>&1 &`);
  await filler.waiting();
  filler.release();
  await until('it is stopped', async () => (await infoOf(box)).status === 'evicted');
  await t.rejects(box.exec('true'), DISK_FULL);
  await roomy();
});

await t.test('a fork has the files and the limit of its parent', async (t) => {
  const parent = await open({ diskMb: 8 });
  await parent.exec('echo inherited > /note; rm /etc/passwd');
  const [child] = await parent.fork(1);
  t.has(await child!.exec('cat /note; ls /etc/passwd'), { stdout: 'inherited\n', ok: false });
  t.match((await child!.exec('head -c 16M /dev/zero > /big')).stderr, /No space left/);
  await Promise.all([parent.stop(), child!.stop()]);
});

await t.test('rollbox run scores it as failed, and never starts it again', async (t) => {
  const steps = [`${IS_SMALL} && ${FILL} > /big`];
  const tasks = [
    { name: 'limited', diskMb: 8, steps, verify: 'test $(stat -c %s /big) -lt 9000000' },
    { name: 'greedy', steps, verify: 'true' },
  ];
  writeFileSync(join(node.folder, 'tasks.jsonl'), tasks.map((task) => JSON.stringify(task)).join('\n'));
  for (const out of ['first.jsonl', 'second.jsonl']) {
    await node.cli(['run', 'tasks.jsonl', '--job', 'disk', '--out', out, '--concurrency', '1']);
    const lines = readFileSync(join(node.folder, out), 'utf8').trim().split('\n');
    t.has(
      lines.map((line) => JSON.parse(line)),
      [{ status: 'passed' }, { status: 'failed', error: DISK_FULL }],
    );
    await roomy();
  }
  t.has((await client.history('disk/greedy')).sandbox, { attempt: 1 });
});

await t.test(
  'a disk that is full for other reasons blames no sandbox, and creations wait for room',
  async (t) => {
    const modest = await open();
    const squatter = join(disk, 'squatter');
    let takenMb = 0;
    await until('the node reports it', async () => {
      // Earlier sandboxes may still be giving room back.
      takenMb += Math.max(0, roomAt(disk).freeMb - 16);
      await runTool('fallocate', ['-l', `${takenMb}M`, squatter]);
      const { diskFreeMb, diskHeadroomMb } = await report();
      return diskFreeMb! < diskHeadroomMb!;
    });
    const waiting = client.sandbox({ name: 'waiting' });
    t.has(await neighbour.exec('touch /small'), { ok: true });
    // Either it is evicted, or its step ends first and is `host-disk`.
    await t.rejects(modest.exec('fallocate -l 48M /big'), { blame: 'platform' });
    await t.rejects(client.history('waiting'), { code: 'not-found' }, 'it has not been created');
    rmSync(squatter);
    await modest.stop();
    t.has(await (await waiting).exec('true'), { ok: true });
    await client.stop('waiting');
    await roomy();
  },
);

await t.test('a disk that fills while the daemon is dead is judged when it is back', async (t) => {
  const [limited, greedy, victim] = await Promise.all([open({ diskMb: 8 }), open(), open()]);
  await limited.exec('echo still here > /note; sync -f /note');
  const filler = await gated(greedy, `fallocate -l ${FILL_MB}M /big`);
  const writer = await gated(victim, 'head -c 512K /dev/zero > /result');
  const greedyEnd = greedy.exec(filler.command).catch((error: unknown) => error);
  const victimEnd = victim.exec(writer.command).catch((error: unknown) => error);
  await Promise.all([filler.waiting(), writer.waiting()]);
  await node.killDaemon();
  for (const script of [filler, writer]) {
    script.release();
    await script.ended();
  }
  t.equal(roomAt(disk).freeMb, 0);
  t.doesNotThrow(() => writeFileSync(join(disk, 'by-root'), Buffer.alloc(2 ** 20)), "root's blocks are left");
  await node.up();
  t.has(await greedyEnd, DISK_FULL);
  t.has(await victimEnd, { code: 'host-disk', blame: 'platform' });
  await roomy();
  t.equal(await limited.files.readText('/note'), 'still here\n');
  t.has(await victim.exec('head -c 512K /dev/zero > /result'), { ok: true });
});

await t.test('nothing is left after a crash', async (t) => {
  await node.killDaemon();
  t.match((await leftovers(node.home)).join('\n'), /loop device/);
  await node.down();
  t.same(await leftovers(node.home), []);
});
