import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { counter } from '../host/hierarchies.js';
import { swapLimitFile } from '../host/sandbox-cgroups.js';
import { Line } from '../testing/port-rows.js';
import { TestBackend, TestSandbox, placementOf, until } from './testing/test-backend.js';

const MiB = 1024 * 1024;
const eat = (mb: number) => ['python3', '-c', `b"x" * (${mb} << 20)`];

await t.test("memory stops at the limit, and that is the workload's own doing", async (t) => {
  const node = await TestBackend.open(t);
  const box = await node.create('a', { memoryMb: 64 });
  t.match(await box.run(eat(16)), { outcome: 'exited', exitCode: 0 });
  for (let round = 0; round < 3; round++) t.match(await box.run(eat(200)), { outcome: 'out-of-memory' });
  const together = await Promise.all([1, 2, 3].map(() => box.run(eat(200))));
  t.match(together, Array(3).fill({ outcome: 'out-of-memory' }));
  t.equal(await box.text('echo alive'), 'alive');

  const { version } = await node.tree();
  const swapFile = join((await node.cgroups('a')).workload.memory, swapLimitFile(version));
  const skip = !existsSync(swapFile) && 'this kernel does not count swap';
  const swapLimit = skip ? null : Number(await readFile(swapFile, 'utf8'));
  t.equal(swapLimit, version === 1 ? 64 * MiB : 0, 'swap adds nothing', { skip });
});

await t.test('/dev/shm holds half the memory', async (t) => {
  const box = await (await TestBackend.open(t)).create('a', { memoryMb: 64 });
  t.match(await box.text('head -c 48M /dev/zero > /dev/shm/full'), /No space left/);
  t.equal(await box.text('stat -c %s /dev/shm/full; rm /dev/shm/full'), String(32 * MiB));
});

await t.test('processes stop at the limit, which does not count the guest', async (t) => {
  const box = await (await TestBackend.open(t)).create('a', { processesMax: 16 });
  const forked = await box.python(`
import os
hold, release = os.pipe()
count = 0
try:
    while count < 100:
        if os.fork() == 0:
            os.close(release); os.read(hold, 1); os._exit(0)
        count += 1
except BlockingIOError: print(count)`);
  t.equal(forked, '15');
});

await t.test('a busy loop is held to its share of a core', async (t) => {
  const node = await TestBackend.open(t);
  const box = await node.create('a', { cpus: 0.05 });
  const { cpu } = (await node.cgroups('a')).workload;
  await box.run('while :; do :; done &');
  await until('it is throttled', async () => {
    return counter(await readFile(join(cpu, 'cpu.stat'), 'utf8'), 'nr_throttled') >= 3;
  });
  const file = (await node.tree()).version === 1 ? 'cpu.cfs_quota_us' : 'cpu.max';
  t.equal(parseInt(await readFile(join(cpu, file), 'utf8')), 5000);
});

await t.test('the smallest and the largest limits are accepted', async (t) => {
  const node = await TestBackend.open(t);
  const small = await node.create('small', { cpus: 0.01, memoryMb: 16, processesMax: 8 });
  const large = await node.create('large', { cpus: 1024, memoryMb: 16_777_216, processesMax: 1_000_000 });
  for (const box of [small, large]) t.equal(await box.text(['echo', 'ok']), 'ok');
});

/** A node whose sandboxes together get little memory, as if the host had no more. */
async function shortOfMemory(t): Promise<TestBackend> {
  const node = await TestBackend.prepare(t);
  await node.reopen({ memoryMb: 96 });
  const { version, roots } = await node.tree();
  const parent = join(roots.memory, 'workloads');
  const swapFile = join(parent, swapLimitFile(version));
  if (existsSync(swapFile)) await writeFile(swapFile, version === 1 ? String(96 * MiB) : '0');
  return node;
}

await t.test("a kill by a shortage above the sandbox is the platform's", async (t) => {
  const node = await shortOfMemory(t);
  const box = await node.create('roomy', { memoryMb: 1024 });
  await t.rejects(box.run(eat(300)), { code: 'host-memory', blame: 'platform' });
  t.equal(await box.text('echo next'), 'next', 'it is reported once');
  await t.rejects(
    box.run(`python3 -c 'b"x" * (300 << 20)'; true`),
    { code: 'host-memory' },
    'even on exit 0',
  );
  t.match(await box.run('kill -9 $$'), { outcome: 'signaled' });

  const tight = await node.create('tight', { memoryMb: 32 });
  t.match(await tight.run(eat(300)), { outcome: 'out-of-memory' }, 'its own limit came first');
});

await t.test('a background process that the shortage took is reported by the next command', async (t) => {
  const node = await shortOfMemory(t);
  const box = await node.create('a');
  await box.run(
    `touch /gate; (until [ -s /gate ]; do sleep 0.02; done; exec python3 -c 'b"x" * (300 << 20)') &`,
  );
  await node.backend.close();
  await writeFile(node.written('a', 'gate'), 'open');
  const cgroups = await node.cgroups('a');
  await until('it is killed', async () => cgroups.memoryCounts().kills > 0);

  await node.reopen({ memoryMb: 96 });
  const adopted = new TestSandbox(await node.backend.adopt(await placementOf('a'), []));
  await t.rejects(adopted.run('true'), { code: 'host-memory' });
  t.equal(await adopted.text('echo next'), 'next');
});

await t.test(
  "a server that the shortage took is not the workload's closed port, or its answer's end",
  async (t) => {
    const node = await shortOfMemory(t);
    const server = `import socket; line = socket.create_server(("", 8000)).accept(); b"x" * (300 << 20)`;
    const serve = async (box: TestSandbox, program: string): Promise<Line> => {
      await box.run(`python3 -c '${program}' > /dev/null 2>&1 &`);
      let line = new Line(box as never);
      const opens = () => (line = new Line(box as never)).open(8000).catch((error) => error);
      await until('it listens', async () => (await opens()).status === 'open');
      return line;
    };
    const box = await node.create('roomy', { memoryMb: 1024 });
    await t.rejects((await serve(box, server)).take(), { code: 'host-memory' });
    await t.rejects(box.run('true'), { code: 'host-memory' }, 'the next command hears of it too');
    await t.rejects(new Line(box as never).open(8000), { code: 'host-memory' });
    const healthy = await serve(box, server.replace('300 << 20', '1'));
    t.has(await healthy.take(), { status: 'ended' }, 'a later connection ends as usual');

    const tight = await node.create('tight', { memoryMb: 32 });
    t.has(await (await serve(tight, server)).take(), { status: 'ended' }, 'its own limit came first');
    t.has(await new Line(tight as never).open(8000), { status: 'refused' });
  },
);
