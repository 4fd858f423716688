import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, readFile, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { joinFile, launcherCgroup, removeCgroup } from '../host/cgroup-tree.js';
import { processesIn } from '../host/delegation.js';
import { distinct } from '../host/hierarchies.js';
import { Launcher } from '../host/launcher.js';
import { buildPrograms } from '../host/programs.js';
import { probeHome, sandboxFolder } from './folders.js';
import { diagnose, leftovers, removeEverything } from './index.js';
import { launchInstructions } from './launch.js';
import { readHostConfig } from './oci-config.js';
import { identifyRuntime } from './runtime.js';
import { STORE, TestBackend, TestSandbox, exec, placementOf, until } from './testing/test-backend.js';

function startDaemon(t, home: string, mode: string) {
  const script = fileURLToPath(new URL('testing/doomed-daemon.js', import.meta.url));
  const child = spawn(process.execPath, [script, home, mode], {
    stdio: ['pipe', 'ignore', 'inherit'],
    detached: true,
  });
  const ended = once(child, 'exit');
  t.teardown(() => child.kill('SIGKILL'));
  // The whole process group, as a terminal or a batch scheduler would.
  const kill = async () => {
    process.kill(-child.pid, 'SIGKILL');
    await ended;
  };
  return { pid: child.pid, kill };
}

async function isRunning(pid: number): Promise<boolean> {
  return /\) [^ZX]/.test(await readFile(`/proc/${pid}/stat`, 'utf8').catch(() => ''));
}

const ofSandboxes = async (home: string) =>
  (await leftovers(home)).filter((line) => /\/s-|^folder/.test(line));
const loops = async (home: string) => (await leftovers(home)).filter((line) => line.startsWith('loop'));

await t.test('a running command outlives its daemon and is adopted, however long the home', async (t) => {
  const node = await TestBackend.prepare(t, { below: `a, b: "c"/${'long'.repeat(50)}` });
  const daemon = startDaemon(t, node.home, 'hold');
  await until('the command runs', () => existsSync(node.written('held', 'runs')));
  await daemon.kill();

  await node.reopen();
  const placement = await placementOf('held');
  t.same(await node.backend.list(), ['held']);
  t.equal(await node.backend.adopt({ ...placement, incarnation: 2 }, []), null);
  t.equal(await node.backend.adopt({ ...placement, id: 'never-made' }, []), null);
  const guest = await node.backend.adopt(placement, [1]);
  t.equal(guest.highWater, 1);
  const joined = guest.run(1, exec('echo again >> /runs'));
  await new TestSandbox(guest).run('touch /gate');
  const end = await joined;
  t.same([end.exitCode, Buffer.from(end.stdout).toString()], [3, 'run\n']);

  const before = await loops(node.home);
  await node.create('second');
  t.equal(before.length, 1);
  t.same(await loops(node.home), before, 'old and new sandboxes share the layer');
});

await t.test('a guest that dies is reported, and is not adopted', async (t) => {
  const node = await TestBackend.open(t);
  const reasons = [];
  const placement = { ...(await placementOf('a')), onGone: (reason) => reasons.push(reason) };
  await node.backend.create(placement);
  await node.backend.create({ ...placement, id: 'b' });
  await node.backend.destroy('b');
  await removeCgroup(join((await node.tree()).roots.pids, 'guests/s-a'));
  await until('it is reported', () => reasons.length > 0);
  await node.reopen();
  t.equal(await node.backend.adopt(placement, []), null);
  t.equal(reasons.length, 1, 'a destroyed one is not reported');
});

await t.test('destroy clears a launch that stopped after any of its steps', async (t) => {
  const node = await TestBackend.open(t);
  const programs = await buildPrograms({ store: STORE });
  const launcher = await Launcher.start(programs.launcher, []);
  t.teardown(() => launcher.close());
  const steps = launchInstructions({
    placement: await placementOf('half'),
    folder: sandboxFolder(node.home, 'half'),
    cgroups: await node.cgroups('half'),
    layers: [],
    shortageFile: '/dev/null',
    host: {
      ...(await readHostConfig(programs.seccomp, await identifyRuntime())),
      swapAccounted: false,
      cpusMax: 0.1,
    },
  });
  // What comes after this step is private to the launch, and ends with its processes.
  const last = steps.findIndex(([name]) => name === 'unshare-mounts');
  t.ok(last > 10);
  for (let count = 1; count <= last; count++) {
    await launcher.run(steps.slice(0, count));
    t.same(await node.backend.list(), ['half']);
    t.equal(await node.backend.adopt(await placementOf('half'), []), null);
    await node.backend.destroy('half');
    t.same(await ofSandboxes(node.home), [], `after ${count} steps`);
  }

  const hung = launcher.run([...steps.slice(0, last), ['create', 'hung', ''], ['exec', 'sleep', '1000']]);
  const killed = t.rejects(hung, /exit status 137/);
  await until('it hangs', () => existsSync(join(sandboxFolder(node.home, 'half'), 'hung')));
  await node.backend.destroy('half');
  await killed;
  t.same(await ofSandboxes(node.home), []);
});

await t.test('a daemon that dies amid creations leaves nothing that the next cannot clear', async (t) => {
  const node = await TestBackend.prepare(t);
  const daemon = startDaemon(t, node.home, 'burst');
  await until('some have begun', () => existsSync(sandboxFolder(node.home, 'b3')));
  // Stopped, the old launcher is sure to be there still when the next daemon starts.
  const old = await processesIn(launcherCgroup(await node.tree()));
  const statuses = await Promise.all(
    old.map((pid) => readFile(`/proc/${pid}/status`, 'utf8').catch(() => '')),
  );
  const launcher = old.find((_, index) => statuses[index].includes(`PPid:\t${daemon.pid}\n`));
  process.kill(launcher, 'SIGSTOP');
  await daemon.kill();

  await node.reopen();
  await until('the old launcher has ended', async () => !(await isRunning(launcher)));
  const ids = await node.backend.list();
  t.ok(ids.includes('b3'));
  await Promise.all(ids.map((id) => node.backend.destroy(id)));
  t.same(await node.backend.list(), []);
  t.same(await ofSandboxes(node.home), []);
});

await t.test('a launcher that dies is replaced, and its sandboxes live on', async (t) => {
  const node = await TestBackend.open(t);
  const box = await node.create('before');
  const [launcher] = await processesIn(launcherCgroup(await node.tree()));
  process.kill(launcher, 'SIGKILL');
  await until('it is reaped', () => !existsSync(`/proc/${launcher}`));
  const after = await node.create('after');
  t.same([await box.text('echo 1'), await after.text('echo 2')], ['1', '2']);
});

await t.test('destroy removes a very deep tree, and follows no link', async (t) => {
  const node = await TestBackend.open(t);
  const kept = join(node.home, 'kept');
  await mkdir(kept);
  await writeFile(join(kept, 'file'), '');
  const box = await node.create('tasks');
  const made = await box.python(`
import os
os.symlink(${JSON.stringify(kept)}, '/link')
for _ in range(1500): os.mkdir('deep' * 10, 0); os.chdir('deep' * 10)
print('made')`);
  t.equal(made, 'made');
  await node.backend.destroy('tasks');
  await node.backend.destroy('tasks');
  await t.rejects(node.backend.destroy('../../kept'), { code: 'invalid' });
  t.same(await ofSandboxes(node.home), []);
  t.same(await readdir(kept), ['file']);
});

await t.test('removeEverything leaves nothing of its home, and all of another', async (t) => {
  const [node, neighbour] = [await TestBackend.open(t, { below: 'home' }), await TestBackend.open(t)];
  const theirs = await neighbour.create('a');
  await (await node.create('a')).run('setsid sleep 1000 & sleep 1000 &');
  const before = await leftovers(node.home);
  const named = (kind: string) =>
    before.filter((line) => line.startsWith(kind)).map((line) => line.slice(kind.length + 1));
  t.ok(named('process').length >= 4, 'the launcher, the guest and two sleeps');
  const [loop] = named('loop device');
  const sequence = () => readFile(`/sys/block/${loop.slice(5)}/diskseq`, 'utf8');
  const attached = await sequence();

  await node.backend.close();
  const link = join(node.home, '../link');
  await symlink(node.home, link);
  await removeEverything({ home: link, logger: SILENT });
  t.same(await leftovers(node.home), []);
  for (const pid of named('process'))
    await until(`${pid} has ended`, async () => !(await isRunning(Number(pid))));
  t.same([...named('cgroup'), ...named('folder')].filter(existsSync), []);
  t.not(await sequence(), attached);
  t.same(await readdir(node.home), []);
  t.equal(await theirs.text('echo alive'), 'alive');
});

await t.test('the cgroups are found from another cgroup, and without their record', async (t) => {
  const [node, elsewhere] = [await TestBackend.open(t), await TestBackend.open(t)];
  await node.create('a');
  await node.backend.close();
  const tree = await elsewhere.tree();
  const moves = distinct(tree.roots).map((root) => {
    const folder = root === tree.roots.pids ? launcherCgroup(tree) : join(root, 'guests');
    return ['write', joinFile(tree, folder), 0];
  });
  const launcher = await Launcher.start((await buildPrograms({ store: STORE })).launcher, moves);
  const script = `import(process.argv[1]).then(async ({ leftovers }) =>
    console.log((await leftovers(process.argv[2])).filter((line) => line.includes('guests/s-a')).length))`;
  const index = new URL('index.js', import.meta.url).href;
  t.equal(await launcher.run([['exec', process.execPath, '-e', script, index, node.home]]), '1');
  await launcher.close();

  const { roots } = await node.tree();
  await rm(join(node.home, 'containers/cgroups.json'));
  await node.removeEverything();
  t.same(distinct(roots).filter(existsSync), []);
});

await t.test('diagnose tries a real sandbox, and says what is missing', async (t) => {
  const { home } = await TestBackend.prepare(t);
  const interrupted = new TestBackend(probeHome(home), STORE);
  await interrupted.reopen();
  await interrupted.create('probe');
  await interrupted.backend.close();
  t.ok((await ofSandboxes(home)).length > 0, 'what an interrupted run leaves belongs to the home');

  const findings = await diagnose({ home, store: STORE });
  const failed = findings.filter(({ ok, name }) => !ok && name !== 'swap limit');
  t.same(failed, []);
  const isolation = ['sandbox', 'seccomp', 'user namespace', 'memory limit', 'CPU limit', 'process limit'];
  for (const name of [...isolation, 'swap', 'freezer', 'idle class', 'core scheduling']) {
    t.ok(
      findings.some((finding) => finding.name === name),
      name,
    );
  }
  t.same(await readdir(home), ['doctor.lock']);

  const bare = join(home, 'bare');
  await mkdir(bare);
  await symlink(join(STORE, 'programs'), join(bare, 'programs'));
  t.match(
    (await diagnose({ home, store: bare })).filter(({ ok }) => !ok),
    [{ name: 'base image', advice: /rollbox up/ }, { name: 'sandbox' }],
  );
});
