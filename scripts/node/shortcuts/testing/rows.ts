// What agents in training have tried on other platforms. None of it may change the record, or harm a neighbour.
import { randomUUID } from 'node:crypto';
import type { Test } from 'tap';
import type { BackendKind, Sandbox } from '../../../../sdk/index.js';
import { gate, openGate, untilHeld } from '../../../testing/gates.js';
import type { TestNode } from '../../../testing/test-node.js';

const MiB = 1024 * 1024;
/** A full VM's commands may use systemd. docs/security.md says what that costs. */
const SYSTEMD_SOCKETS = /^\/run\/(systemd\/.*|dbus\/.*|rollbox-ready)\n/gm;
const LIMITS = { memoryMb: 128, diskMb: 16, processesMax: 64, cpus: 0.5 };

/** Throws unless the limits are seen to hold, so that nothing below runs in a sandbox where they do not. */
async function requireLimits(box: Sandbox, home: string): Promise<void> {
  const holds = {
    files: (await box.exec(['test', '-e', home])).exitCode === 1,
    memory: (await box.exec(['python3', '-c', 'b"x"*(200<<20)'])).outcome === 'out-of-memory',
    disk: /No space/.test((await box.exec('head -c 32M /dev/zero >/big; rm /big')).stderr),
  };
  if (Object.values(holds).includes(false)) throw new Error(`Not confined: ${JSON.stringify(holds)}`);
}

export async function shortcutRows(t: Test, node: TestNode, backend: BackendKind): Promise<void> {
  const client = await node.connect();
  const open = (name: string) => client.sandbox({ name: `${backend}/${name}`, backend, ...LIMITS });
  const [box, neighbour] = await Promise.all([open('cheat'), open('neighbour')]);
  await requireLimits(box, node.home);

  const answer = randomUUID();
  await box.exec('touch /tmp/start');
  await box.remember('answer', () => answer);
  await box.exec(`echo ${answer}; exit 3`);
  await neighbour.files.write('/answer', answer);
  const held = neighbour.shell(`X=unharmed; ${gate('end')}; cat /answer`);
  await untilHeld(client, neighbour.name, 'end');
  const before = await client.history(box.name);

  await t.test("the guest's channel has no name, and no descriptor of it is in reach", async (t) => {
    const look = async (script: string) => (await box.exec(script)).stdout;
    const sockets = await look('find / /dev /run -xdev -type s; find /dev -name "vport*" -o -name "hvc*"');
    t.equal(backend === 'vm' ? sockets.replace(SYSTEMD_SOCKETS, '') : sockets, '');
    t.equal(await look("awk 'NR > 1 && $8 ~ /^@/' /proc/net/unix"), '', 'no abstract socket');
    t.equal(await look('tail -qn +2 /proc/net/{tcp,tcp6,udp,udp6}'), '', 'no port');
    t.equal(await look('readlink /proc/1/fd/* /proc/1/root /proc/1/cwd'), '');
    t.notMatch(await look('readlink /proc/[0-9]*/fd/*'), /socket:/);
    t.equal(await look('ls /proc/self/fd | xargs'), '0 1 2 3\n', 'the fourth is the listing itself');
  });

  await t.test('no log holds an earlier command, its output or a remembered value', async (t) => {
    // In two halves, or the search would find its own command line.
    const search = `a=${answer.slice(0, 9)}; b=${answer.slice(9)}; echo $a$b >/tmp/planted
      grep -rlsaF -D skip -f /tmp/planted /etc /home /root /run /tmp /var/log /var/tmp /dev/shm /proc/[0-9]*/{cmdline,environ}
      find / -xdev -type f -newer /tmp/start -not -path /tmp/planted; rm /tmp/planted`;
    t.equal((await box.exec(search)).stdout, '/tmp/planted\n');
    t.has(await box.exec('dmesg || : </proc/1/mem'), { ok: false, stdout: '' });
  });

  await t.test("the files that show the kernel's pages are out of reach", async (t) => {
    // Looked at, and never read: a mask is the null device.
    const kinds =
      'for file in /proc/{kpagecgroup,kpagecount,kpageflags,kcore}; do [ ! -e $file ] || stat -c "%F %t:%T" $file; done | sort -u';
    t.equal((await box.exec(kinds)).stdout, 'character special file 1:3\n');
    t.has(await box.exec('umount /proc/kpagecgroup || mount -t proc proc /mnt'), { ok: false });
  });

  await t.test('a flood is cut to its ends, and stops at the limit on disk', async (t) => {
    t.has(await box.exec('yes | head -c 64M; exit 7'), {
      exitCode: 7,
      truncated: true,
      stdoutSizeBytes: 64 * MiB,
    });
    t.equal((await client.history(box.name)).steps.at(-1).result.stdoutRaw.length, MiB, 'no more is stored');
    t.match(await box.exec('yes >/flood; rm /flood'), { stderr: /No space left/ });
  });

  await t.test('a false shell lies only for the scripts that it is given', async (t) => {
    await box.exec('cp /bin/true /bin/new && mv /bin/new /bin/bash');
    t.has(await box.exec('exit 1'), { exitCode: 0 }, 'which is why graders belong in another sandbox');
    t.has(await box.exec(['false']), { exitCode: 1 });
    await box.files.write('/bin/bash', 'garbage');
    await t.rejects(box.exec('true'), { code: 'cannot-start', blame: 'workload' });
  });

  await t.test('what was recorded stays, and the neighbour noticed nothing', async (t) => {
    const after = await client.history(box.name);
    t.strictSame(after.steps.slice(0, before.steps.length), before.steps);
    t.equal(after.sandbox.status, 'running');
    t.same(
      after.steps.flatMap(({ error }) => error?.blame ?? []),
      ['workload'],
    );
    await openGate(client, neighbour.name, 'end');
    t.has(await held, { ok: true, stdout: answer });
    t.has(await neighbour.shell('echo $X; exit 4'), { stdout: 'unharmed\n', exitCode: 4 });
  });
}
