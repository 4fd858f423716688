// The guest and its client together, for what a backend's contract cannot reach: broken connections and the counters.
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { failure } from '../../actors/protocol/errors.js';
import { digestOf, errorOf, exec, gate, MiB, patternSource, ran, until } from '../testing/driver.js';
import { connectGuest, type StepFacts } from './index.js';
import { BareGuest, compileGuest, run, scratchFolder } from './testing/bare-guest.js';

// With no least allowance, a starved command is given up after twenty times its limit.
const program = await compileGuest(t, '-DALLOWANCE_MIN=0');

await t.test('it refuses to run as anything but PID 1', async (t) => {
  t.match(await errorOf(run(program, ['--channel-fd', '0'])), { code: 125, stderr: /must be PID 1/ });
});

await t.test('a connection that breaks again and again repeats no step and no byte', async (t) => {
  const bare = await BareGuest.start(t, program);
  // Each connection is cut after some traffic, the amounts chosen to fall inside requests and inside replies.
  let cuts = 0;
  const box = await bare.connect({
    async connect() {
      const socket = await bare.dial();
      const budget = 700_000 + 61_001 * (cuts % 7);
      socket.prependListener('data', () => {
        if (socket.bytesRead + socket.bytesWritten < budget || socket.destroyed) return;
        cuts++;
        socket.destroy();
      });
      return socket;
    },
  });
  const source = patternSource(6 * MiB);
  const digest = await digestOf(source.read(0));
  const copied = await box.exec('echo run >>runs; cat', { stdin: source, outputBytesMax: 6 * MiB });
  t.equal(await digestOf([copied.stdout]), digest);
  await box.write('file', source);
  t.equal(await box.reading('file', digestOf), digest);
  t.equal(await box.read('runs'), 'run\n');
  t.ok(cuts >= 10, `${cuts} cuts`);
  t.same(box.placement.gone, []);
});

await t.test('a step whose request or reply is lost runs once', async (t) => {
  const bare = await BareGuest.start(t, program);
  const box = await bare.connect();
  for (let round = 1; round <= 20; round++) {
    const socket = bare.sockets.at(-1)!;
    if (round % 2 === 0) socket.destroy();
    const counting = box.text('echo x >>runs; wc -l <runs');
    socket.destroy();
    t.equal(await counting, `${round}`);
  }
});

await t.test('limits hold, and output is drained, with no host connected', async (t) => {
  const bare = await BareGuest.start(t, program);
  const box = await bare.connect();
  const flood = exec(`${gate('go')}; head -c 200M /dev/zero; touch drained`, { outputBytesMax: 10 });
  const sleeper = exec(['sleep', '1000'], { timeoutMs: 500 });
  box.start(flood);
  box.start(sleeper);
  box.start(exec('while pgrep -fx "sleep 1000" || [ ! -e drained ]; do sleep 0.02; done; touch killed'));
  await box.exec(['true']);
  box.guest.detach();
  await writeFile(join(bare.folder, 'go'), '');
  await bare.appears('killed');

  const { guest } = await bare.connect({ openSteps: [1, 2] });
  t.equal(guest.highWater, 4);
  t.has(await guest.run(1, flood), { exitCode: 0, stdoutSizeBytes: 200 * MiB, truncated: true });
  t.has(await guest.run(2, sleeper), { outcome: 'timed-out' });
});

await t.test('memory is flat under floods, and goes back afterwards', async (t) => {
  const bare = await BareGuest.start(t, program);
  const box = await bare.connect();
  await box.exec('head -c 100M /dev/zero');
  await box.exec('cat >/dev/null', { stdin: patternSource(50 * MiB) });
  await box.write('file', patternSource(50 * MiB));
  await box.reading('file', digestOf);
  await box.shell('true');
  const peak = await bare.memoryKiB('VmHWM');
  t.ok(peak < 8192, `${peak} KiB at most`);
  await until('the guest is small again', async () => (await bare.memoryKiB('RssAnon')) < 256);
});

await t.test('a new client takes over, and the old one cannot come back', async (t) => {
  const bare = await BareGuest.start(t, program);
  const old = await bare.connect();
  const work = exec(`echo up; ${gate('go')}`);
  const { number, end } = old.start(work);
  await old.printed(number, 'up');
  const successor = await bare.connect({ openSteps: [number] });
  t.has(await errorOf(end), { code: 'unavailable' });
  t.same(old.placement.gone, []);
  const joined = successor.guest.run(number, work);
  await successor.exec('touch go');
  t.equal(ran(await joined).out, 'up\n');
});

await t.test('a caller that is refused, or talks nonsense, disturbs nobody', async (t) => {
  const bare = await BareGuest.start(t, program);
  const options = { connect: () => bare.dial(), placement: bare.placement(), openSteps: [] };
  t.equal(await connectGuest(options), null, 'a guest that was never set up is not adopted');
  const box = await bare.connect();
  const own = bare.sockets.at(-1)!;
  t.equal(await connectGuest({ ...options, placement: { ...options.placement, incarnation: 2 } }), null);
  for (const [sent, answer] of [
    ['ffffffff', ''],
    ['0100000000', ''],
    ['09000000020000000401000000', ''],
    // A hello in version 2 is told which version this guest speaks.
    ['0b000000010000000102000000abcd', '09000000010000000100000003'],
  ]) {
    const socket = await bare.dial();
    let heard = '';
    socket.on('data', (data) => (heard += data.toString('hex'))).write(sent, 'hex');
    await once(socket, 'close');
    t.equal(heard, answer);
  }
  t.equal(await box.text('echo on'), 'on');
  t.notOk(own.destroyed);
});

await t.test('a guest that dies is lost, and reported once', async (t) => {
  const bare = await BareGuest.start(t, program);
  const box = await bare.connect();
  const { number, end } = box.start(exec('echo up; sleep 1000'));
  await box.printed(number, 'up');
  await bare.kill();
  t.has(await errorOf(end), { code: 'lost', blame: 'platform' });
  t.has(await errorOf(box.exec('true')), { code: 'lost' });
  t.equal(box.placement.gone.length, 1);
  t.equal(await connectGuest({ connect: () => bare.dial(), placement: box.placement, openSteps: [] }), null);
  t.has(await errorOf(bare.connect()), { code: 'lost' });
});

await t.test('a command whose stdin fails is killed, and never sees it end', async (t) => {
  const bare = await BareGuest.start(t, program);
  const box = await bare.connect();
  const stdin = patternSource(MiB, async (offset) => {
    if (offset === 0) return;
    await bare.appears('began');
    throw failure('unavailable', 'The store is away.');
  });
  const script = 'head -c 1 >first; touch began; cat >/dev/null; touch saw-the-end';
  t.has(await errorOf(box.exec(script, { stdin })), { code: 'unavailable' });
  await until('it is gone', async () => (await box.text(['pgrep', '-c', '.'])) === '1');
  t.has(await errorOf(readFile(join(bare.folder, 'saw-the-end'))), { code: 'ENOENT' });
});

await t.test('the counters of both cgroup versions are read, and the review has the last word', async (t) => {
  const folder = await scratchFolder(t);
  const [oom, cpu] = [join(folder, 'oom'), join(folder, 'cpu')];
  const formats = [
    (kills: number, ms: number) => [`oom_kill_disable 0\nunder_oom 0\noom_kill ${kills}\n`, `${ms * 1e6}\n`],
    (kills: number, ms: number) => [
      `oom 9\noom_kill ${kills}\noom_group_kill 0\n`,
      `usage_usec ${ms * 1e3}\n`,
    ],
  ];
  for (const format of formats) {
    await Promise.all([oom, cpu].map((file, index) => writeFile(file, format(2, 100)[index])));
    const bare = await BareGuest.start(t, program, { '--oom-fd': oom, '--cpu-fd': cpu });
    const seen: StepFacts[] = [];
    const box = await bare.connect({
      review(end, facts) {
        seen.push(facts);
        if (end.exitCode === 9) throw failure('host-memory', 'The node ran out.');
      },
    });
    const [OOM, CPU] = format(3, 350);
    const before = Number(process.hrtime.bigint() / 1000n) / 1000;
    const end = await box.exec(`printf %s "$OOM" >${oom}; printf %s "$CPU" >${cpu}; false`, {
      env: { OOM, CPU },
    });
    t.equal(end.outcome, 'out-of-memory');
    t.has(seen[0], { oomKillsBefore: 2, oomKillsAfter: 3, sandboxCpuMs: 250, stalled: false });
    t.ok(before <= seen[0].startedAtMs && seen[0].endedAtMs <= Number(process.hrtime.bigint()) / 1e6);
    t.has(await errorOf(box.exec('exit 9')), { code: 'host-memory' });
  }
});

await t.test('time without a core is not charged, up to a bound', async (t) => {
  // A CPU counter that stands still while a thread is runnable is what starvation looks like.
  const cpu = join(await scratchFolder(t), 'cpu');
  await writeFile(cpu, '0\n');
  const bare = await BareGuest.start(t, program, { '--cpu-fd': cpu });
  const box = await bare.connect();
  await box.exec('sleep 0');
  const spin = (until: string): string => `until ${until}; do :; done`;

  const slow = await box.exec(spin('((SECONDS >= 2))'), { timeoutMs: 700 });
  t.has(slow, { outcome: 'exited', exitCode: 0 });
  t.ok(slow.durationMs > 700);
  t.has(await errorOf(box.exec(spin('false'), { timeoutMs: 300 })), { code: 'stalled', blame: 'platform' });
  t.has(await box.exec('sleep 1000', { timeoutMs: 700 }), { outcome: 'timed-out' }, 'sleep earns nothing');
});

await t.test('uninterruptible sleep on a full node buys time, but never a platform error', async (t) => {
  const cpu = join(await scratchFolder(t), 'cpu');
  await writeFile(cpu, '0\n');
  const bare = await BareGuest.start(t, program, { '--cpu-fd': cpu });
  const box = await bare.connect();
  // To a guest with one core, one busy thread elsewhere is a full node.
  const core = /Cpus_allowed_list:\s+(\d+)/.exec(await readFile('/proc/self/status', 'utf8'))![1];
  await run('taskset', ['-pc', core, await bare.pid()]);
  const neighbour = await (await BareGuest.start(t, program)).connect();
  await neighbour.printed(neighbour.start(exec('echo up; while :; do :; done')).number, 'up');
  // The caller of posix_spawn sleeps uninterruptibly until its child has opened the FIFO.
  const actions = '[(os.POSIX_SPAWN_OPEN, 0, "fifo", 0, 0)]';
  const blocked = [
    'python3',
    '-ISc',
    `import os; os.posix_spawn("/bin/true", ["true"], {}, file_actions=${actions})`,
  ];
  await box.text('mkfifo fifo; python3 -ISc "import os"');

  const patient = box.exec(blocked, { timeoutMs: 1000 });
  await box.text('sleep 1.5; : >fifo', { timeoutMs: 60_000 });
  t.has(await patient, { outcome: 'exited', exitCode: 0 });
  t.has(await box.exec(blocked, { timeoutMs: 200 }), { outcome: 'timed-out' });
});

await t.test('time spent waiting for stdin that the host owes is not charged', async (t) => {
  const box = await (await BareGuest.start(t, program)).connect();
  const stdin = patternSource(10, () => box.exec('sleep 1.5'));
  t.has(await box.exec('wc -c', { stdin, timeoutMs: 1000 }), { exitCode: 0, out: '10\n' });
});
