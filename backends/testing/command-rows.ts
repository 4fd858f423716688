import { LIMITS } from '../../actors/protocol/limits.js';
import {
  digestOf,
  errorOf,
  gate,
  MiB,
  patternSource,
  sourceOf,
  until,
  type Group,
  type Site,
} from './driver.js';

export async function commandRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t);

  // What holds for a fresh process must hold in the shell too.
  for (const kind of ['exec', 'shell'] as const) {
    const run = box[kind].bind(box);

    await t.test(`${kind}: output is exact`, async (t) => {
      t.same([...(await run("printf 'a\\377\\000b'")).stdout], [97, 255, 0, 98]);
      t.has(await run("printf '\\n\\nx\\r\\ny'; printf e >&2; (exit 9)"), {
        out: '\n\nx\r\ny',
        err: 'e',
        exitCode: 9,
      });
      t.has(await run('echo 1; echo 2 >&2; echo 3', { mergeStderr: true }), { out: '1\n2\n3\n', err: '' });
    });

    await t.test(`${kind}: stdin is closed unless given`, async (t) => {
      t.equal((await run('cat; read a; echo rc=$?')).out, 'rc=1\n');
      t.equal((await run('echo after')).out, 'after\n');
      t.equal((await run('cat', { stdin: sourceOf('') })).out, '');
      const stdin = patternSource(5 * MiB);
      t.equal((await run('md5sum', { stdin })).out, `${await digestOf(stdin.read(0))}  -\n`);
      t.has(await run('head -c 1', { stdin }), { exitCode: 0, out: '0' }, 'the rest may go unread');
    });

    await t.test(`${kind}: past the limit, head and tail are kept`, async (t) => {
      const print = (outputBytesMax: number) => run('printf 0123456789', { outputBytesMax });
      t.has(await print(10), { out: '0123456789', truncated: false });
      t.has(await print(5), { out: '01289', truncated: true, stdoutSizeBytes: 10 });
      t.has(await print(1), { out: '0', truncated: true });
      t.has(await print(0), { out: '', truncated: true, stdoutSizeBytes: 10 });
      const all = Array.from({ length: 400_000 }, (_, index) => `${index + 1}\n`).join('');
      const { out, err } = await run('seq 400000; seq 400000 >&2');
      t.ok(out === all.slice(0, MiB / 2) + all.slice(-MiB / 2));
      t.ok(err === out);
    });

    await t.test(`${kind}: a script of the greatest size runs`, async (t) => {
      const end = '\necho ${#x}; ls /proc/self/fd';
      const size = LIMITS.commandBytes - end.length - 2;
      t.has(await run(`x=${'a'.repeat(size)}${end}`), { out: `${size}\n0\n1\n2\n3\n`, exitCode: 0 });
    });

    await t.test(`${kind}: a daemon outlives its step, and writes into no other`, async (t) => {
      t.equal((await run('sleep 300 & echo up')).out, 'up\n');
      const beat = `/tmp/${kind}-beat`;
      const loop = `${gate(`${beat}.go`)}; while head -c 100000 /dev/zero; do echo x >>${beat}; sleep .05; done`;
      await run(`nohup sh -c '${loop}' &`);
      const later = await run(
        `touch ${beat} ${beat}.go; until [ $(wc -l <${beat}) -gt 3 ]; do sleep .02; done`,
      );
      t.has(later, { exitCode: 0, stdoutSizeBytes: 0 });
      await until('the sleep lives on', () => box.holds('pgrep -fx "sleep 300"'));
      await box.step({ kind: 'kill-all' });
    });

    await t.test(`${kind}: a time-out kills the step's whole tree and nothing else`, async (t) => {
      // The earlier step's daemon forks orphans of its own while the later step runs.
      await run(`(${gate(`/tmp/${kind}-began`)}; (setsid sleep 401 &); exec sleep 402) & X=kept`);
      const tree = [
        `trap '' TERM; echo a; : >/tmp/${kind}-began`,
        "setsid sh -c 'sleep 501; touch /tmp/late' &",
        '(env -i setsid sleep 502 &)',
        'sudo -u user setsid -f sleep 503',
        'sleep 504; touch /tmp/late',
      ];
      const end = await run(tree.join('\n'), { timeoutMs: box.paced(1000) });
      t.has(end, { outcome: 'timed-out', exitCode: null, signal: 'SIGKILL', out: 'a\n', shellEnded: false });
      t.ok(end.durationMs >= box.paced(1000));
      t.equal((await box.exec(['pgrep', '-af', 'sleep 50'])).out, '');
      t.notOk(await box.holds('test -e /tmp/late'));
      await until(
        'both daemons run',
        async () => (await box.exec(['pgrep', '-cfx', 'sleep 40[12]'])).out === '2\n',
      );
      if (kind === 'shell') t.equal((await run('echo $X')).out, 'kept\n');
      await box.step({ kind: 'kill-all' });
    });

    await t.test(`${kind}: CPU time is measured and limited, children included`, async (t) => {
      const end = await run('(sh -c "while :; do :; done" &); sleep 1000', { cpuTimeoutMs: box.paced(150) });
      t.equal(end.outcome, 'timed-out');
      t.ok(end.cpuMs >= box.paced(150), `${end.cpuMs} ms`);
      const slept = await run(`sleep ${box.paced(0.3)}`, { cpuTimeoutMs: box.paced(250) });
      t.has(slept, { exitCode: 0 }, 'sleep costs none');
    });

    await t.test(`${kind}: only a kill for memory is out-of-memory`, async (t) => {
      const small = await site.sandbox(t, { memoryMb: 128 });
      const killed = { exitCode: null, signal: 'SIGKILL' };
      t.has(await small[kind](`python3 -c 'b"x"*(400<<20)'`), { outcome: 'out-of-memory', ...killed });
      t.has(await small[kind]('kill -9 $$'), { outcome: 'signaled', ...killed });
      t.has(await small[kind]('exit 137'), { outcome: 'exited', exitCode: 137, signal: null });
      t.has(await small[kind](`python3 -c 'b"x"*(400<<20)'; echo on`), { outcome: 'exited', out: 'on\n' });
    });

    await t.test(`${kind}: the image's user, folder and PATH hold`, async (t) => {
      const image = { user: '1234:99', workdir: '/srv/x', env: { PATH: '/opt/t/bin:/usr/bin:/bin' } };
      const other = await site.sandbox(t, { image });
      await other.write('/opt/t/bin/tool', '#!/bin/sh\necho tool', { mode: 0o755 });
      await other.write('notes/log', 'a');
      const script =
        'echo $(id -u) $(id -G) $PWD $(tool) >/dev/stdout; printf b >>notes/log; touch notes/new';
      t.has(await other[kind](script), { out: '1234 99 /srv/x tool\n', err: '', exitCode: 0 });
      t.equal(await other.read('/srv/x/notes/log'), 'ab');
      t.equal(await other.text(['tool']), 'tool');
    });
  }

  await t.test("an image in which no command can start is the caller's fault, at creation", async (t) => {
    const images = [
      [{ user: 'nobody2' }, /USER is "nobody2"/],
      [{ user: 'user:nogroup2' }, /USER is "user:nogroup2"/],
      [{ workdir: '/etc/passwd' }, /WORKDIR "\/etc\/passwd": not a directory/],
      [{ user: 'user', workdir: '/root' }, /WORKDIR "\/root": permission denied/],
    ] as const;
    for (const [image, message] of images) {
      t.match(await errorOf(site.sandbox(t, { image })), { code: 'invalid', blame: 'caller', message });
    }
    // The backends differ: a container maps a range of the host's ids, and a machine has all of its own.
    const high = site.sandbox(t, { image: { user: '4000000000' } });
    if (site.backend.kind === 'container')
      t.match(await errorOf(high), { code: 'invalid', blame: 'caller', message: /too high/ });
    else t.equal(await (await high).text(['id', '-u']), '4000000000');
    const sound = await site.sandbox(t, { image: { user: 'user', workdir: '/tmp' } });
    await sound.text('sed -i /^user:/d /etc/passwd', { user: 'root' });
    t.match(await errorOf(sound.exec('true')), { code: 'cannot-start', blame: 'workload' }, 'but not later');
  });

  await t.test('the primary group is among the supplementary ones', async (t) => {
    const groups = (user: string) => box.text("sed -n 's/^Groups://p' /proc/self/status | xargs", { user });
    t.same([await groups('root'), await groups('1234:99')], ['0', '99']);
    t.ok((await groups('user')).split(' ').includes('1000'));
  });

  await t.test('a command that ends at its limit has one of two results, and its output', async (t) => {
    const lane = async (): Promise<void> => {
      const own = await site.sandbox(t);
      await own.exec('sleep 0');
      for (let round = 0; round < 10; round++) {
        const { outcome, exitCode, out } = await own.exec(`echo a; sleep ${own.paced(0.2)}`, {
          timeoutMs: own.paced(200),
        });
        t.match(`${exitCode ?? outcome} ${out}`, /^(0|timed-out) a\n$/);
      }
    };
    await Promise.all(Array.from({ length: 5 }, lane));
  });

  await t.test('a flood of output is counted in full', async (t) => {
    const end = await box.exec('head -c 500M /dev/zero; exit 7');
    t.has(end, { exitCode: 7, truncated: true, stdoutSizeBytes: 500 * MiB });
    t.equal(end.stdout.length, MiB);
    t.has(await box.exec('yes', { timeoutMs: box.paced(500), outputBytesMax: 4 }), {
      outcome: 'timed-out',
      truncated: true,
    });
  });

  await t.test("a sandbox's own quota and threads earn it no time", async (t) => {
    const slow = await site.sandbox(t, { cpus: 0.1 });
    const end = await slow.exec('for i in 1 2 3 4; do while :; do :; done & done; wait', {
      timeoutMs: slow.paced(1000),
    });
    t.equal(end.outcome, 'timed-out');
    t.ok(end.cpuWaitMs > 0);
  });

  await t.test('words are passed as they are; a program that cannot run is a result', async (t) => {
    t.equal((await box.exec(['printf', '[%s]', '', 'a b', '$HOME', 'é'])).out, '[][a b][$HOME][é]');
    t.has(await box.exec(['nothing']), { exitCode: 127, err: 'nothing: command not found\n' });
    t.has(await box.exec(['/etc/passwd']), { exitCode: 126, err: '/etc/passwd: Permission denied\n' });
    t.has(await box.exec('-x'), { exitCode: 127 }, 'a script is never an option');
    t.has(await box.exec(''), { exitCode: 0 });
  });

  await t.test('user, folder and variables can be given for one command', async (t) => {
    const place = { user: 'user', cwd: 'tmp', env: { A: 'x=y\n' } };
    t.equal(await box.text('echo "$(id -un) $HOME $PWD $A."', place), 'user /home/user /tmp x=y\n.');
    for (const [changes, message] of [
      [{ user: 'nobody-here' }, /no user or group "nobody-here"/],
      [{ user: 'user:nothing' }, /no user or group "user:nothing"/],
      [{ cwd: '/no/where' }, /"\/no\/where".*ENOENT/],
    ] as const) {
      t.match(await errorOf(box.exec('true', changes)), { code: 'cannot-start', blame: 'workload', message });
    }
  });

  await t.test('a command starts with default signals and no other descriptors', async (t) => {
    t.match(
      await box.text(['grep', '-E', 'Sig(Blk|Ign)', '/proc/self/status']),
      /^SigBlk:\s0+\nSigIgn:\s0+$/,
    );
    t.equal(await box.text(['ls', '/proc/self/fd']), '0\n1\n2\n3');
  });
}
