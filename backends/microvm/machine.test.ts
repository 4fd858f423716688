// What is particular to a microVM: its QEMU, its template, and being saved.
import { createHash } from 'node:crypto';
import { createReadStream, existsSync, readFileSync, readdirSync, readlinkSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import t from 'tap';
import { leftovers } from '../container/index.js';
import { pidOf } from '../host/qemu/qemu-process.js';
import { type Driver, Site, errorOf, exec, gate, ran, until } from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';
import { shapeOf } from './hardware.js';

const node = await TestMachines.open(t, MicrovmBackend);
const { backend } = node;
const site = new Site(backend);
const folderOf = (box: Driver): string => backend.runner.folderOf(box.placement.id);
const [box, other] = await Promise.all([site.sandbox({ teardown() {} }), site.sandbox({ teardown() {} })]);
const { id } = box.placement;

async function heldMb(): Promise<number> {
  return (await backend.runner.measure([id]))[0].memoryMb;
}

/** The machine's clock may be behind by the time that it took to set it, which is within `since`. */
async function assertClock(t, sandbox: Driver, sinceMs: number): Promise<void> {
  const beforeMs = Date.now();
  const insideMs = Number(await sandbox.text(['date', '+%s%3N']));
  t.ok(insideMs >= sinceMs && insideMs <= Date.now() + 100, `${insideMs - beforeMs} ms from the host's`);
}

await t.test('few shapes serve all sizes', async (t) => {
  const shape = (cpus: number, memoryMb: number) =>
    shapeOf({ cpus, memoryMb }, { cores: 6, memoryMb: 20_000 });
  t.same([shape(0.1, 16), shape(1, 1024)], Array(2).fill({ cores: 1, memoryMb: 2048 }));
  t.same(shape(2.5, 2048), { cores: 4, memoryMb: 4096 });
  t.same(shape(1024, 2 ** 24), { cores: 6, memoryMb: 32_768 });
});

await t.test(
  "QEMU has a user of its own, no privilege, no network and none of the host's files",
  async (t) => {
    const [pid, otherPid] = [box, other].map((one) => pidOf(folderOf(one)));
    const status = (of: number): string => readFileSync(`/proc/${of}/status`, 'utf8');
    const userOf = (of: number): number => Number(/^Uid:\s+(\d+)\s+\1\s+\1/m.exec(status(of))[1]);
    t.ok(userOf(pid) > 2 ** 30 && userOf(pid) !== userOf(otherPid));
    for (const line of [/CapEff:\s0+$/m, /CapBnd:\s0+$/m, /NoNewPrivs:\s1/, /Seccomp:\s2/])
      t.match(status(pid), line);
    for (const kind of ['mnt', 'pid', 'net', 'ipc', 'uts']) {
      t.equal(
        new Set([pid, otherPid, 'self'].map((of) => readlinkSync(`/proc/${of}/ns/${kind}`))).size,
        3,
        kind,
      );
    }
    const allowed = ['base', 'bin', 'dev', 'etc', 'lib', 'lib64', 'usr', 'vm'];
    t.same(
      readdirSync(`/proc/${pid}/root`).filter((name) => !allowed.includes(name)),
      [],
    );
    t.same(readdirSync(`/proc/${pid}/root/etc`), ['ld.so.cache']);
    const mounts = readFileSync(`/proc/${pid}/mountinfo`, 'utf8')
      .trim()
      .split('\n')
      .map((line) => line.split(' '));
    t.same(
      mounts.filter((fields) => !fields[5].startsWith('ro')).map((fields) => fields[4]),
      ['/vm/disk'],
    );
  },
);

await t.test("root cannot set the machine's devices", async (t) => {
  const look = (test: string) => box.text(`find /proc/bus/pci /proc/irq -type f ${test} | wc -l`);
  t.not(await look(''), '0');
  t.equal(await look('-writable'), '0');
});

await t.test('machines of one template draw different numbers', async (t) => {
  const draw = ['cat', '/proc/sys/kernel/random/boot_id', '/proc/sys/kernel/random/uuid'];
  const lines = (await Promise.all([box.text(draw), other.text(draw)])).join('\n').split('\n');
  t.equal(new Set(lines).size, 4);
});

await t.test('freed pages go back to the host, and the template stays as it was', async (t) => {
  const memory = join(folderOf(box), 'memory');
  const fingerprint = async () => {
    const hash = createHash('md5');
    for await (const chunk of createReadStream(memory, { end: 128 << 20 })) hash.update(chunk);
    return [hash.digest('hex'), statSync(memory).blocks, statSync(memory).mtimeMs];
  };
  const before = await fingerprint();
  await box.text(['dd', 'if=/dev/zero', 'of=/dev/shm/held', 'bs=1M', 'count=96']);
  const fullMb = await heldMb();
  t.ok(fullMb > 96);
  await box.remove('/dev/shm/held');
  await until('the host has most of it back', async () => (await heldMb()) < fullMb - 56);
  t.same(await fingerprint(), before);
  t.equal(await other.text('echo unharmed'), 'unharmed');
});

await t.test('memoryMb holds as in a container, whatever the size of the machine', async (t) => {
  const startMs = Date.now();
  const small = await site.sandbox(t, { memoryMb: 32 });
  await assertClock(t, small, startMs);
  const lift = await small.exec(
    "unshare -UrmC sh -c 'mount -t cgroup2 none /mnt; echo max > /mnt/memory.max'",
  );
  t.match(lift.err, /unshare failed/);
  const fill = (size: string) => small.exec(['dd', 'if=/dev/zero', 'of=/dev/null', 'count=1', `bs=${size}`]);
  t.has(await fill('24M'), { exitCode: 0 });
  t.has(await fill('40M'), { outcome: 'out-of-memory' });
  t.has(await fill('4G'), { outcome: 'out-of-memory' });
});

await t.test('a pause ends the process, and waking brings back programs, output and the time', async (t) => {
  const { number, end } = box.start(exec(`echo one; ${gate('/go')}; echo two`));
  await box.printed(number, 'one');
  const following = box.guest.output(number, 4, 0, 30_000);
  const pid = pidOf(folderOf(box));
  await backend.freeze(id);
  await until('it is saved', async () => (await backend.reclaim(id, 'memory'), (await heldMb()) === 0));
  await until('its process is gone', () => !existsSync(`/proc/${pid}`));
  t.equal((await box.guest.output(number, 4, 0, 10)).stdout.data.length, 0);
  t.equal(await heldMb(), 0, 'following its output does not wake it');
  await delay(1500);
  const wokenMs = Date.now();
  await backend.thaw(id);
  await following;
  await assertClock(t, box, wokenMs);
  await box.write('/go', '');
  t.has(ran(await end), { out: 'one\ntwo\n', exitCode: 0 });
});

await t.test("a kernel panic is the workload's crash, and a killed QEMU the platform's loss", async (t) => {
  t.has(await errorOf(other.exec('echo c > /proc/sysrq-trigger')), { code: 'lost' });
  t.match(await backend.crashOf(other.placement.id), /its kernel panicked \(sysrq triggered crash\)/);

  process.kill(pidOf(folderOf(box)), 'SIGTERM');
  await until('it is reported gone', () => box.placement.gone.length > 0);
  t.match(box.placement.gone, [/its QEMU ended/]);
  t.equal(await backend.crashOf(id), null);
});

await t.test('a later daemon still knows of the crash, and nothing is left in the end', async (t) => {
  await node.reopen();
  t.equal(await node.backend.adopt(other.placement, []), null);
  t.match(await node.backend.crashOf(other.placement.id), /panicked/);
  const placement = await site.placement();
  await node.backend.create(placement);
  const pid = pidOf(node.backend.runner.folderOf(placement.id));
  t.ok((await leftovers(node.home)).includes(`process ${pid}`));
  await node.backend.close();
  await node.containers.removeEverything();
  t.same(await leftovers(node.home), []);
});
