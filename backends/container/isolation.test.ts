import { once } from 'node:events';
import { readFile, readlink, stat, writeFile } from 'node:fs/promises';
import { createServer } from 'node:net';
import { join } from 'node:path';
import t from 'tap';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import { TestBackend } from './testing/test-backend.js';

process.env.ROLLBOX_TEST_MARK = 'only-the-daemon-knows';
const node = await TestBackend.open(t);
const box = await node.create('one');
const other = await node.create('two');

/** The errno of each Python expression, or "ok". */
async function errnos(...calls: string[]): Promise<string[]> {
  const text = await box.python(`
import ctypes, errno, os, resource, socket
libc = ctypes.CDLL(None, use_errno=True)
def c(result):
    if result < 0: raise OSError(ctypes.get_errno(), '')
for call in ${JSON.stringify(calls)}:
    try: eval(call); print('ok')
    except OSError as error: print(errno.errorcode[error.errno])`);
  return text.split('\n');
}

await t.test('the base image has its tools, and a user with sudo', async (t) => {
  t.equal(await box.text('id -un; hostname; hostname -i; umask'), 'root\nsandbox\n127.0.1.1\n0022');
  t.equal(await box.text('id -un; sudo id -un', { user: 'user' }), 'user\nroot');
  t.equal(await box.text('for x in bash python3 git ps awk column xxd; do command -v $x; done | wc -l'), '7');
  t.equal(await box.text('touch /f; chown 100000:99 /f; stat -c %u:%g /f /usr/bin'), '100000:99\n0:0');
  t.equal(await box.text('echo "::1 x" >> /etc/hosts; getent hosts x | wc -l'), '1');
  t.equal(await box.text('stat -c %d / /f /bin/bash /etc/hostname | uniq | wc -l'), '1');
  t.same(await errnos('os.rename("/var/log", "/var/old")', 'os.openpty()'), ['ok', 'ok']);
});

await t.test("a sandbox's root is nobody on the host", async (t) => {
  await box.run('touch /mine');
  t.equal((await stat(node.written('one', 'mine'))).uid, SANDBOX_IDS.first);
  t.equal((await stat(join(node.home, 'containers'))).mode & 0o777, 0o700);
});

await t.test('every namespace is its own', async (t) => {
  for (const kind of ['user', 'mnt', 'pid', 'net', 'ipc', 'uts', 'cgroup']) {
    const path = `/proc/self/ns/${kind}`;
    const seen = [
      await readlink(path),
      await box.text(['readlink', path]),
      await other.text(['readlink', path]),
    ];
    t.equal(new Set(seen).size, 3, kind);
  }
});

await t.test("neither the host's files nor another sandbox's are there", async (t) => {
  await writeFile(join(node.home, 'host-file'), '');
  await other.run('touch /tmp/theirs /dev/shm/theirs; rm /usr/bin/git; sleep 4321 &');
  t.equal((await box.run(['test', '-e', join(node.home, 'host-file')])).exitCode, 1);
  t.equal(
    await box.text('ls /tmp /dev/shm | grep -c theirs; pgrep -c sleep; ls /usr/bin/git'),
    '0\n0\n/usr/bin/git',
  );
  t.notMatch(await box.text('cat /proc/self/mountinfo /proc/net/unix'), node.home);
  t.notMatch(await readFile('/proc/self/mountinfo', 'utf8'), node.home, 'and the host has no mount of it');
});

await t.test('nothing of the daemon is inherited', async (t) => {
  t.notMatch(await box.text('env'), /ROLLBOX|only-the-daemon-knows/);
  t.equal(await box.text(['ls', '/proc/self/fd']), '0\n1\n2\n3', 'the fourth is the listing itself');
  const guests = join((await node.tree()).roots.pids, 'guests/s-one/cgroup.procs');
  const [guest] = (await readFile(guests, 'utf8')).split('\n');
  t.equal(await readFile(`/proc/${guest}/environ`, 'utf8'), 'HOME=/\0');
});

await t.test('the guest and the shared mounts cannot be changed', async (t) => {
  const calls = ['os.chmod("/dev/init", 0o777)', 'os.unlink("/dev/null")', 'os.mkdir("/sys/x")'];
  t.same(await errnos(...calls), ['EROFS', 'EROFS', 'EROFS']);
  t.match(await errnos('open("/dev/init", "a")', 'open("/proc/sys/kernel/hostname", "w")'), [/^E/, /^E/]);
  t.same(await errnos('os.readlink("/proc/1/fd/3")', 'open("/proc/1/mem")'), ['EACCES', 'EACCES']);
  t.same(
    await errnos(
      'resource.prlimit(1, resource.RLIMIT_NOFILE, (8, 8))',
      'os.setpriority(os.PRIO_PROCESS, 1, 19)',
      'os.setpriority(os.PRIO_USER, 0, 19)',
      'os.sched_setaffinity(1, os.sched_getaffinity(0))',
      'os.nice(1)',
    ),
    ['EPERM', 'EPERM', 'EPERM', 'EPERM', 'ok'],
  );
});

await t.test('the network is a loopback of its own', async (t) => {
  const server = createServer((socket) => socket.end()).listen(0, '127.0.0.1');
  t.teardown(() => server.close());
  await once(server, 'listening');
  const dial = `socket.create_connection(("127.0.0.1", ${server.address().port}))`;
  const own = '(socket.create_server(("localhost", 80)), socket.create_connection(("localhost", 80)))';
  t.same(await errnos(dial, own), ['ECONNREFUSED', 'ok']);
  t.equal(await box.text('tail -n +2 /proc/net/route'), '');
});

await t.test('it has few capabilities', async (t) => {
  t.match(await box.text('grep CapBnd /proc/self/status'), /\t00000000a00405fb$/);
  t.same(await errnos('os.mknod("/tmp/zero", 0o20600, os.makedev(1, 5))', 'socket.sethostname("x")'), [
    'EPERM',
    'EPERM',
  ]);
});

await t.test('the filter refuses calls that need no capability', async (t) => {
  const refused = {
    'c(libc.unshare(0x10000000))': 'EPERM',
    'c(libc.syscall(425, 0, 0))': 'ENOSYS',
    'c(libc.syscall(435, 0, 0))': 'ENOSYS',
    'c(libc.syscall(457, 0, 0, 0, 0))': 'ENOSYS',
    'socket.socket(socket.AF_VSOCK)': 'EAFNOSUPPORT',
    'socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)': 'EAFNOSUPPORT',
    'c(libc.unshare(0x400))': 'ok',
    'socket.socketpair()': 'ok',
  };
  t.same(await errnos(...Object.keys(refused)), Object.values(refused));
  t.equal(await box.python('import threading; threading.Thread(target=print, args=[1]).start()'), '1');
});

await t.test("the host's /proc and /sys are masked", async (t) => {
  const files = '/proc/{cmdline,kpagecgroup,kpageflags,keys,kallsyms,timer_list,kcore}';
  t.equal(await box.text(`find ${files} -type f 2>/dev/null; cat /proc/cmdline; ls -A /proc/fs`), '');
  t.equal(await box.text('ls /sys /sys/devices/system | xargs'), '/sys: devices /sys/devices/system: cpu');
  t.equal(await box.text('find /dev -type b'), '');
});

await t.test(
  'a sandbox adds four file systems to the host, and under runc one for each masked folder',
  async (t) => {
    const { runtime, maskedFolders } = (await node.backend.workshop()).host;
    const masks = runtime.kind === 'runc' ? maskedFolders.length : 0;
    const devices = async (sandbox) => (await sandbox.text('cut -d" " -f3 /proc/self/mountinfo')).split('\n');
    const shared = new Set(await devices(other));
    t.equal(new Set((await devices(box)).filter((device) => !shared.has(device))).size, 4 + masks);
  },
);
