// The rules for cgroups v2 and for measuring, on plain files, so that they are checked on any host.
import { readFileSync } from 'node:fs';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { eachController } from '../host/hierarchies.js';
import { measureWithin } from '../host/measure.js';
import { MiB } from '../host/memory-use.js';
import { SandboxCgroups } from '../host/sandbox-cgroups.js';
import { Overcommit } from './overcommit.js';
import { judgeRoom } from './shortage-watch.js';

const lines = (values: Record<string, number>, unit = MiB) =>
  Object.entries(values)
    .map(([name, value]) => `${name} ${value * unit}\n`)
    .join('');

/** Of its 100 MiB, 20 are file cache, half of that unwritten; 15 are swap cache, 5 of them mapped. */
async function sandbox(t) {
  const top = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
  t.teardown(() => rm(top, { recursive: true }));
  const cgroups = new SandboxCgroups({ version: 2, roots: eachController(() => top) }, 'a', 'best-effort');
  const folder = cgroups.workload.memory;
  const files = {
    'memory.max': 128 * MiB,
    'memory.current': 100 * MiB,
    'memory.swap.max': 0,
    'memory.swap.current': 45 * MiB,
    'memory.stat': lines({
      ...{ anon: 60, shmem: 8, inactive_anon: 70, active_anon: 8, swapcached: 15 },
      ...{ inactive_file: 15, active_file: 5, file_dirty: 6, file_writeback: 4 },
    }),
    'cpu.stat': 'usage_usec 1500',
    'cgroup.freeze': 0,
    'cgroup.events': 'populated 1\nfrozen 1',
  };
  await mkdir(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), `${text}`);

  const read = (name: string) => readFileSync(join(folder, name), 'utf8');
  const log: string[] = [];
  const note = (what: string) =>
    void log.push(`${what} frozen=${read('cgroup.freeze')} swap=${read('memory.swap.max')}`);
  const guest = { setClock: async (state) => note(state), noteTaken() {} };
  const overcommit = new Overcommit({
    ...{ version: 2, swapAccounted: true, host: { measure: () => ({ memoryAvailableMb: 1000 }) } },
    residents: new Map([['a', { guest, cgroups, memoryMb: 128 }]]),
    run: async ([[name]]) => note(name),
  });
  return { top, folder, cgroups, overcommit, log, read };
}

await t.test('periods that pass with nothing running are no use of CPU', async (t) => {
  const { folder, cgroups } = await sandbox(t);
  await writeFile(join(folder, 'cpu.stat'), 'usage_usec 1500\nuser_usec 1000\nnr_periods 3\n');
  t.equal(cgroups.cpuUsedUs(), 1500);
  await rm(folder, { recursive: true });
  t.equal(cgroups.cpuUsedUs(), null);
});

await t.test('clocks stop first and start last, and swap is open only to page out', async (t) => {
  const { top, folder, overcommit, log, read } = await sandbox(t);
  t.equal(folder, join(top, 'workloads/best-effort/s-a'), "within the node's memory limit");
  await overcommit.thaw('a', true);
  await overcommit.freeze('a');
  await overcommit.reclaim('a', 'memory');
  await overcommit.thaw('a', true);
  await overcommit.setNodeNeedsSwap(true);
  await overcommit.reclaim('a', 'cache');
  t.same(log, [
    'running frozen=0 swap=0',
    'stopped frozen=0 swap=0',
    `reclaim frozen=1 swap=${128 * MiB}`,
    'prefetch frozen=1 swap=0',
    'running frozen=0 swap=0',
    'reclaim frozen=0 swap=0',
  ]);
  t.equal(read('memory.swap.max'), String(128 * MiB), 'or while the node needs it');
  await overcommit.setNodeNeedsSwap(false);
  t.equal(read('memory.swap.max'), '0');
});

await t.test('unmapped swap cache is free, and unwritten cache half so', async (t) => {
  const { top, folder, overcommit } = await sandbox(t);
  t.same(await overcommit.measure(['a']), [{ memoryMb: 70, cacheMb: 30, swapMb: 30, cpuMs: 1.5 }]);
  await writeFile(join(folder, 'memory.swap.max'), String(50 * MiB));
  const meminfo = lines(
    { 'MemTotal:': 1000, 'MemAvailable:': 500, 'SwapTotal:': 200, 'SwapFree:': 90 },
    1024,
  );
  const files = { meminfo, zoneinfo: '  cpu: 0\n    count: 512\n    high: 9\n  cpu: 1\n    count:    256\n' };
  const where = { version: 2, tops: eachController(() => top), own: eachController(() => folder) };
  t.has(measureWithin(where, files), {
    memoryTotalMb: 128,
    memoryAvailableMb: 53,
    swapTotalMb: 50,
    swapFreeMb: 20,
  });
  t.has(measureWithin(null, files), { memoryAvailableMb: 503, swapTotalMb: 200, swapFreeMb: 90 });
});

await t.test('measuring thousands lets other work run', async (t) => {
  const { overcommit } = await sandbox(t);
  let othersRan = false;
  setImmediate(() => (othersRan = true));
  t.equal((await overcommit.measure(Array(3200).fill('a'))).length, 3200);
  t.ok(othersRan);
});

await t.test('swap opens before a shortage, and closes well after', async (t) => {
  const judge = (memoryAvailableMb: number, wasOpen: boolean) =>
    Object.values(judgeRoom({ memoryTotalMb: 1000, memoryAvailableMb }, wasOpen)).join();
  t.same(
    [judge(350, false), judge(250, false), judge(50, true), judge(350, true), judge(450, true)],
    ['false,false', 'false,true', 'true,true', 'false,true', 'false,false'],
  );
});
