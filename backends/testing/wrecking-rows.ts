// Whatever a workload does to its sandbox is the workload's fault, and leaves file calls and other sandboxes working.
import { fileURLToPath } from 'node:url';
import type { Test } from 'tap';
import { errorOf, exec, MiB, patternSource, until, type Driver, type Group, type Site } from './driver.js';

const PROCESSES_MAX = 64;
const FORK_TO_THE_LIMIT = `
import os, signal
count = 0
try:
    while count < 4 * ${PROCESSES_MAX}:
        if os.fork() == 0: signal.pause()
        count += 1
except BlockingIOError: pass
print(count)`;

/** Throws unless the sandbox is seen to hold, so that nothing destructive runs in one that does not. */
async function requireIsolation(box: Driver): Promise<void> {
  const findings = {
    'host files': (await box.exec(['test', '-e', fileURLToPath(import.meta.url)])).exitCode === 1,
    'host processes': (await box.text(['pgrep', '-c', '.'])) === '1',
    'the memory limit': (await box.exec(['python3', '-c', 'b"x"*(400<<20)'])).outcome === 'out-of-memory',
    'the process limit': Number(await box.text(['python3', '-c', FORK_TO_THE_LIMIT])) < PROCESSES_MAX,
  };
  const broken = Object.entries(findings).filter(([, holds]) => !holds);
  if (broken.length > 0) throw new Error(`not isolated as to ${broken.map(([what]) => what).join(', ')}`);
  await box.step({ kind: 'kill-all' });
}

export async function wreckingRows(t: Group, site: Site): Promise<void> {
  const limits = { memoryMb: 128, processesMax: PROCESSES_MAX, cpus: 0.5 };
  const bystander = await site.sandbox(t, limits);
  await requireIsolation(bystander);
  await bystander.shell('X=unharmed');

  const row = (name: string, wreck: (t: Test, box: Driver) => Promise<void>) =>
    t.test(name, async (t) => {
      const box = await site.sandbox(t, limits);
      await wreck(t, box);
      await box.write('/after/file', 'works');
      t.equal(await box.read('/after/file'), 'works');
      t.has(await box.list('/after'), [{ name: 'file' }]);
      await box.remove('/after');
      await box.step({ kind: 'kill-all' });
      t.same(box.placement.gone, []);
      t.equal((await bystander.shell('echo $X')).out, 'unharmed\n');
    });

  await row('kill -9 -1', async (t, box) => {
    const victim = box.start(exec('echo up; exec sleep 1000'));
    await box.printed(victim.number, 'up');
    t.has(await box.shell('X=1; kill -9 -1; echo on'), { out: 'on\n', shellEnded: false });
    t.has(await victim.end, { outcome: 'signaled', signal: 'SIGKILL' });
    t.has(await box.exec('kill -9 -1; kill -9 1; kill -STOP 1; kill -SEGV 1; echo on'), { out: 'on\n' });
    t.has(await box.shell('echo new$X'), { out: 'new\n' });
  });

  await row('kill -STOP -1', async (t, box) => {
    await box.shell('X=1');
    const writing = box.write(
      '/tmp/big',
      patternSource(MiB, (offset) => offset > 0 && box.exec('kill -STOP -1')),
    );
    t.same(await writing, { kind: 'none' }, 'a write under way goes on');
    t.has(await box.exec('kill -STOP -1; kill -STOP $$', { timeoutMs: box.paced(300) }), {
      outcome: 'timed-out',
    });
    t.has(await box.shell('kill -STOP -1; echo $X'), { out: '1\n' });
  });

  await row('killing a file call under way', async (t, box) => {
    const source = patternSource(MiB, (offset) => offset > 0 && box.exec('kill -9 -1'));
    t.has(await errorOf(box.write('/tmp/big', source)), { code: 'file-error', blame: 'workload' });
    t.has(await errorOf(box.read('/tmp/big')), { code: 'file-not-found' });
  });

  await row('the guest is closed to its workload', async (t, box) => {
    await box.guest.setSecrets({ TOKEN: 'a-secret' });
    for (const script of [
      'head -c 1 /proc/1/environ',
      ': </proc/1/mem',
      'readlink /proc/1/fd/0',
      'prlimit --pid 1 --cpu=0',
      'prlimit --pid 1 --nofile=0',
    ]) {
      t.has(await box.exec(script), { exitCode: 1, out: '' }, script);
    }
    t.notMatch(await box.text('cat /proc/1/cmdline'), /a-secret/);
    t.has(await errorOf(box.read('/proc/1/environ')), { code: 'file-error', details: { errno: 'EACCES' } });
  });

  await row('a fork bomb', async (t, box) => {
    const bomb = 'import os\nwhile True:\n  try: os.fork()\n  except OSError: pass';
    const end = await box.exec(['python3', '-c', bomb], { timeoutMs: box.paced(1000) });
    t.match(end.outcome, /^(timed-out|out-of-memory)$/);
    await box.step({ kind: 'kill-all' });
    // This one is left running for the file calls.
    await box.exec('f() { while :; do f & done; }; f 2>/dev/null &');
    await until(
      'the sandbox is full',
      async () => (await box.list('/proc')).filter(({ name }) => +name).length > 50,
    );
  });

  await row('rm -rf /*', async (t, box) => {
    await box.shell('X=1');
    t.equal((await box.exec('rm -rf /* 2>/dev/null')).outcome, 'exited');
    t.has(await errorOf(box.exec('true')), { code: 'cannot-start', blame: 'workload' });
    t.has(await box.exec(['true']), { exitCode: 127 });
    t.has(await box.shell('echo $X'), { out: '1\n' });
  });

  await row('grep -r x /proc /sys', async (t, box) => {
    const end = await box.exec('grep -r x /proc /sys', { timeoutMs: box.paced(1000) });
    t.match(end.outcome, /^(exited|timed-out|out-of-memory)$/);
  });

  await row('overwriting /bin/bash', async (t, box) => {
    await box.write('/bin/bash', 'garbage');
    for (const attempt of [box.exec('true'), box.shell('true')].map(errorOf)) {
      t.match(await attempt, { code: 'cannot-start', blame: 'workload', message: /ENOEXEC/ });
    }
  });

  await row('a FIFO for /etc/passwd', async (t, box) => {
    await box.text('rm /etc/passwd; mkfifo /etc/passwd');
    t.equal(await box.text(['echo', 'on']), 'on');
    t.has(await errorOf(box.exec(['true'], { user: 'user' })), { code: 'cannot-start' });
  });
}
