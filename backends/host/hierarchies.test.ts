// The logic for both cgroup versions, on text and on plain folders, so that it is checked on any host.
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import t from 'tap';
import { delegate, endsWithAnyKill, startingCgroup } from './delegation.js';
import { distinct, eachController, parseHierarchies } from './hierarchies.js';
import { createHost, measureWithin } from './measure.js';
import { SandboxCgroups } from './sandbox-cgroups.js';

const MiB = 1024 * 1024;
const mount = (root: string, top: string, type: string, options: string) =>
  `36 27 0:32 ${root} ${top} rw,relatime shared:9 - ${type} cgroup rw,${options}\n`;

async function folderWith(t, files: Record<string, string | number>): Promise<string> {
  const top = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
  t.teardown(() => rm(top, { recursive: true }));
  for (const [path, text] of Object.entries(files)) {
    await mkdir(dirname(join(top, path)), { recursive: true });
    await writeFile(join(top, path), `${text}\n`);
  }
  return top;
}

await t.test('v2 has one folder', async (t) => {
  const found = parseHierarchies(mount('/', '/c\\040g', 'cgroup2', 'nsdelegate'), '0::/a.slice/b:c.scope\n');
  t.same([found.version, distinct(found.own), found.unusedV2], [2, ['/c g/a.slice/b:c.scope'], []]);
  t.equal(startingCgroup('/c/unit/rollbox-processes'), '/c/unit');
  t.equal(startingCgroup('/c/unit'), '/c/unit');
});

await t.test('v1 may join controllers, show a part of a hierarchy, and have v2 beside it', async (t) => {
  const mounts =
    mount('/', '/c/unified', 'cgroup2', '') +
    mount('/', '/c/cpu,cpuacct', 'cgroup', 'cpu,cpuacct') +
    mount('/other', '/elsewhere', 'cgroup', 'memory') +
    mount('/outer', '/c/memory', 'cgroup', 'memory');
  const membership = '3:pids:/p\n2:memory:/outer/m\n1:cpu,cpuacct:/\n0::/\n';
  const found = parseHierarchies(mounts + mount('/', '/c/pids', 'cgroup', 'pids'), membership);
  t.same(distinct(found.own), ['/c/pids/p', '/c/memory/m', '/c/cpu,cpuacct']);
  t.same([found.version, found.unusedV2], [1, ['/c/unified']]);
  t.throws(() => parseHierarchies(mounts, membership), /pids controller/);
});

await t.test('v2 controllers are handed down, or the error says how to get them', async (t) => {
  const folder = await folderWith(t, { 'cgroup.controllers': 'memory pids' });
  await t.rejects(delegate(folder, ['cpu', 'memory']), /controllers: cpu\. .*Delegate=yes/);
  await delegate(folder, ['memory', 'pids']);
  t.equal(await readFile(join(folder, 'cgroup.subtree_control'), 'utf8'), '+memory +pids');
});

await t.test('a unit that systemd would stop for one kill is recognised', async (t) => {
  t.ok(endsWithAnyKill('OOMPolicy=stop\nControlGroup=/system.slice/a.service\n'));
  t.notOk(endsWithAnyKill('OOMPolicy=continue\nControlGroup=/system.slice/a.service\n'));
  t.notOk(endsWithAnyKill('OOMPolicy=stop\nControlGroup=\n'));
});

await t.test('v2 limits and counters', async (t) => {
  const top = await folderWith(t, { 'workloads/s-a/memory.events': 'max 90\noom 2\noom_kill 3' });
  const cgroups = new SandboxCgroups({ version: 2, roots: eachController(() => top) }, 'a');
  const limits = { cpus: 1.5, memoryMb: 64, processesMax: 9 };
  const steps = [
    ...cgroups.enterAsGuest(),
    ...cgroups.makeWorkload(limits, { swapAccounted: true, cpusMax: 8 }),
  ];
  t.same(
    steps.map((step) => step.join(' ').replace(`${top}/`, '')),
    [
      'folder guests/s-a 0755',
      'write guests/s-a/cgroup.procs 0',
      'folder workloads/s-a 0755',
      'write workloads/s-a/memory.max 67108864',
      'write workloads/s-a/cpu.max 150000 100000',
      'write workloads/s-a/cpu.weight 150',
      'write workloads/s-a/pids.max 9',
      'write workloads/s-a/memory.swap.max 0',
    ],
  );
  t.same(cgroups.memoryCounts(), { kills: 3, limitHits: 2 });
});

await t.test('the tightest cgroup above the node bounds what it measures', async (t) => {
  const files = {
    1: {
      'a/memory.limit_in_bytes': 64 * MiB,
      'a/memory.usage_in_bytes': 60 * MiB,
      'a/memory.stat': `inactive_file 1\ntotal_inactive_file ${8 * MiB}\ntotal_active_file ${4 * MiB}`,
      'a/cpu.cfs_quota_us': 25_000,
      'a/cpu.cfs_period_us': 50_000,
      'a/b/memory.limit_in_bytes': '9223372036854771712',
      'a/b/cpu.cfs_quota_us': -1,
    },
    2: {
      'a/memory.max': 64 * MiB,
      'a/memory.current': 60 * MiB,
      'a/memory.stat': `inactive_file ${8 * MiB}\nactive_file ${4 * MiB}`,
      'a/cpu.max': '25000 50000',
      'a/b/memory.max': 'max',
      'a/b/cpu.max': 'max 100000',
    },
  };
  for (const version of [1, 2]) {
    const top = await folderWith(t, files[version]);
    const where = { version, tops: eachController(() => top), own: eachController(() => join(top, 'a/b')) };
    t.has(measureWithin(where), { cpus: 0.5, memoryTotalMb: 64, memoryAvailableMb: 16 }, `v${version}`);
  }
  const real = createHost().measure();
  t.ok(real.cpus > 0 && real.load >= 0 && real.memoryAvailableMb <= real.memoryTotalMb);
});
