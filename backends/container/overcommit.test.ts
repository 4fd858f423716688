// Swap belongs to the machine. Another test's file may take these pages too, and hand them back when it is removed.
import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import t from 'tap';
import { workloadCgroups } from '../host/cgroup-tree.js';
import { MiB } from '../host/memory-use.js';
import { swapLimitFile } from '../host/sandbox-cgroups.js';
import { addSwap } from '../host/swap.js';
import { leftovers } from './index.js';
import { shortageFile } from './shortage-watch.js';
import { TestBackend, TestSandbox, placementOf, until } from './testing/test-backend.js';

const eat = (mb: number) => ['python3', '-c', `b"x" * (${mb} << 20)`];

/** Leaves a process that holds the memory. Gives a call that has it read all of that, and say if it is intact. */
async function hold(box: TestSandbox, mb: number): Promise<() => Promise<string>> {
  await box.python(`
import os, zlib
data = bytearray(os.urandom(4099)) * (${mb} * 256)
expected = zlib.crc32(data)
os.mkfifo('/ask')
if os.fork(): os._exit(0)
while True:
    with open('/ask', 'w') as reply: reply.write('intact' if zlib.crc32(data) == expected else 'changed')
    while os.path.exists('/ask'): __import__('time').sleep(0.05)
    os.mkfifo('/ask')`);
  return () => box.text('until [ -p /ask ]; do sleep 0.02; done; cat /ask; rm /ask', { timeoutMs: 60_000 });
}

async function withSwap(t, memoryMb: number | null = null): Promise<TestBackend> {
  const node = await TestBackend.prepare(t);
  await addSwap({ home: node.home, sizeMb: 512 });
  await node.reopen({ memoryMb });
  return node;
}

const useOf = async (node: TestBackend, id: string) => (await node.backend.measure([id]))[0];

function pageOut(node: TestBackend, id: string, belowMb: number) {
  return until('it is paged out', async () => {
    await node.backend.reclaim(id, 'memory');
    const { memoryMb, cacheMb } = await useOf(node, id);
    return memoryMb + cacheMb < belowMb;
  });
}

await t.test('a pause gives back nine tenths, and the sandbox wakes intact', async (t) => {
  const node = await withSwap(t);
  const box = await node.create('a');
  const ask = await hold(box, 60);
  for (const prefetch of [true, false, true]) {
    await node.backend.freeze('a');
    await pageOut(node, 'a', 6);
    await node.backend.thaw('a', prefetch);
    if (prefetch) t.ok((await useOf(node, 'a')).swapMb < 6, 'its pages are back before it runs');
    t.equal(await ask(), 'intact');
  }

  await node.backend.freeze('a');
  await node.reopen();
  t.ok((await node.cgroups('a')).freezer.isOn, 'it stays frozen without a daemon');
  await node.removeEverything();
  t.same(await leftovers(node.home), []);
});

await t.test("swap changes nothing about a sandbox's own limit", async (t) => {
  const node = await withSwap(t);
  const box = await node.create('a', { memoryMb: 128 });
  for (const mb of [400, 140]) t.has(await box.run(eat(mb)), { outcome: 'out-of-memory' });
  t.has(await box.run(eat(100)), { exitCode: 0 });

  await box.run('head -c 60M /dev/zero > /dev/shm/held');
  await box.python(
    'import mmap; f = open("/dev/shm/held", "r+b"); m = mmap.mmap(f.fileno(), 0); m[::4096]; m.madvise(21)',
  );
  t.has(await useOf(node, 'a'), { swapMb: 0 }, 'a workload cannot page itself out');

  await pageOut(node, 'a', 10);
  t.has(await box.run(eat(40)), { exitCode: 0 });
  const beyond = await box.run(eat(100));
  if ((await node.tree()).version === 1)
    t.has(beyond, { outcome: 'out-of-memory' }, 'what is paged out still counts');
  else t.has(beyond, { exitCode: 0 }, 'v2 has no limit on memory and swap together');
  t.has(await box.run(eat(400)), { outcome: 'out-of-memory' });
  t.has(await box.run('while :; do :; done', { timeoutMs: 100 }), { outcome: 'timed-out' });
});

await t.test('a node at its limit swaps running sandboxes, and kills none', async (t) => {
  const node = await withSwap(t, 160);
  const { version } = await node.tree();
  t.has(node.backend.host.measure(), { memoryTotalMb: 160 });
  t.ok(node.backend.host.measure().swapTotalMb >= 511);
  const asks = [];
  for (let index = 0; index < 10; index++) {
    const box = await node.create(`s${index}`);
    const swapFile = join((await node.cgroups(`s${index}`)).workload.memory, swapLimitFile(version));
    // Under v2, swap opens only once the daemon has seen the node run low.
    await until('there is room, or swap', async () => {
      return (
        index < 4 ||
        node.backend.host.measure().memoryAvailableMb > 48 ||
        (await readFile(swapFile, 'utf8')) !== '0\n'
      );
    });
    asks.push(await hold(box, 24));
  }
  for (const ask of asks) t.equal(await ask(), 'intact');
});

await t.test("the node's limit changes with each start, but never to less than is in use", async (t) => {
  const node = await TestBackend.prepare(t);
  for (const memoryMb of [0, 15, 100.5, NaN]) await t.rejects(node.reopen({ memoryMb }), { code: 'invalid' });
  await node.reopen({ memoryMb: 200 });
  const box = await node.create('a');
  await box.run('head -c 64M /dev/zero > /dev/shm/held; truncate -s 40M /file; cat /file > /dev/null');
  await until('it is measured', () => node.backend.host.measure().memoryAvailableMb <= 136);
  await until('cache counts as available', () => node.backend.host.measure().memoryAvailableMb > 116);

  await t.rejects(node.reopen({ memoryMb: 32 }), { code: 'invalid', message: /hold \d+ MiB.*unharmed/ });
  await node.reopen();
  t.ok(node.backend.host.measure().memoryTotalMb > 200);
  const adopted = new TestSandbox(await node.backend.adopt(await placementOf('a'), []));
  t.equal(await adopted.text('wc -c < /dev/shm/held'), String(64 * MiB));
  t.equal(await adopted.text('cat /proc/self/oom_score_adj /proc/1/oom_score_adj'), '1000\n0');
});

await t.test('filling its own limit with cache does not make a later shortage its fault', async (t) => {
  const node = await TestBackend.prepare(t);
  await node.reopen({ memoryMb: 128 });
  const tree = await node.tree();
  const swapFile = join(workloadCgroups(tree).memory, swapLimitFile(tree.version));
  if (existsSync(swapFile)) await writeFile(swapFile, String(tree.version === 1 ? 128 * MiB : 0));
  const [box, other] = [await node.create('a', { memoryMb: 64 }), await node.create('b')];
  await box.run('truncate -s 100M /file; cat /file > /dev/null');
  await other.run('head -c 90M /dev/zero > /dev/shm/held');
  t.equal(Number(await readFile(shortageFile(node.home), 'utf8')), 0, 'a full cache is no shortage');

  await t.rejects(box.run(eat(48)), { code: 'host-memory' });
  t.has((await node.cgroups('a')).memoryCounts(), { limitHits: 0 }, "without the kernel's log");

  await other.run('head -c 26M /dev/zero >> /dev/shm/held');
  await until('the guests are told', async () => {
    return BigInt(await readFile(shortageFile(node.home), 'utf8')) * 1000n > process.hrtime.bigint();
  });
});

await t.test('best-effort work is idle as one, and is not charged for being starved', async (t) => {
  const node = await TestBackend.open(t);
  const cpus = availableParallelism();
  const [hog, box] = [
    await node.create('hog', { cpus }),
    await node.create('a', { priority: 'best-effort' }),
  ];
  await node.create('b', { priority: 'best-effort' });
  const parentOf = async (id: string) => dirname((await node.cgroups(id)).workload.cpu);
  const idle = async (id: string) => Number(await readFile(join(await parentOf(id), 'cpu.idle'), 'utf8'));
  t.same([await idle('hog'), await idle('a'), await parentOf('a')], [0, 1, await parentOf('b')]);
  t.match(await box.text('cat /proc/self/cgroup'), /best-effort\/s-a/);
  t.same(await node.backend.list(), ['a', 'b', 'hog']);

  await box.run('sleep 1000 &');
  await hog.run(`for n in $(seq ${2 * cpus}); do (while :; do :; done) & done`);
  const starved = box.run('for ((n = 0; n < 10000; n++)); do :; done', { timeoutMs: 1000 });
  // The result must be the same however long the others run. This is longer than its limit.
  await delay(1500);
  await node.backend.destroy('hog');
  t.has(await starved, { outcome: 'exited', exitCode: 0 });
  await node.backend.destroy('a');
  t.same(await node.backend.list(), ['b']);
});
