// Programs that misbehave. One seat makes every call follow the last in the same container.
import t from 'tap';
import type { CallOptions } from '../../../sdk/index.js';
import { TestNode } from '../../testing/test-node.js';

const node = await TestNode.start(t, { args: ['--calls-max', '1'] });
const client = await node.connect();

const LOOK = `id -u; ls -A /call /tmp /dev/shm; cat /etc/hostname; echo "secret=$SECRET"; umask; ulimit -n; nice
cat /proc/self/oom_score_adj; grep Cpus_allowed: /proc/self/status; ipcs | grep -c ^0x; pgrep -c sleep; ls /dev/pts`;

for (const language of ['python', 'bash']) {
  /** Has the language's own PID 1 run a script. */
  const run = (script: string, more: Partial<CallOptions> = {}) =>
    client.call({
      ...{ language, memoryMb: 128, processesMax: 64, ...more },
      code:
        language === 'bash'
          ? script
          : `import os; os.execvp("bash", ["bash", "-c", ${JSON.stringify(script)}])`,
    });
  const look = async () => (await run(LOOK, { mergeStderr: true })).stdout;

  t.test(
    `${language}: wrecking is the program's own result, and the next call sees none of it`,
    async (t) => {
      const pristine = await look();
      t.match(pristine, /^0\n\/call:\nmain\.\w+\n\n\/dev\/shm:\n\n\/tmp:\nsandbox\nsecret=\n0022\n/);
      const cases: [script: string, expected: object, options?: Partial<CallOptions>][] = [
        [
          'touch x /tmp/x /dev/shm/x; echo a >/etc/hostname; setsid sleep 500 & echo up',
          { ok: true, stdout: 'up\n' },
          { env: { SECRET: 's' } },
        ],
        ['rm -rf /usr/bin /etc', { ok: true }],
        ['kill -9 $PPID; kill -STOP 1; kill -INT 1; kill -9 -1; echo alive', { stdout: 'alive\n' }],
        [
          'renice 9 1; prlimit -n9 -p 1; taskset -p 1 1; echo 5 >/proc/1/oom_score_adj; cat /proc/1/environ',
          { ok: false, stdout: /^(pid 1's.*\n)?$/ },
        ],
        ['kill -9 $$', { outcome: 'signaled', signal: 'SIGKILL' }],
        ['exit 137', { outcome: 'exited', exitCode: 137 }],
        ['ipcmk -Q; ipcmk -S 1', { ok: true }],
        ['head -c 99M /dev/zero >/tmp/x', { exitCode: 1, stderr: /No space left/ }, { diskMb: 8 }],
        ['head -c 99M /dev/zero >/dev/shm/x', { exitCode: 1, stderr: /No space left/ }, { memoryMb: 32 }],
        ['head -c 99M /dev/zero >/tmp/x', { outcome: 'out-of-memory' }, { memoryMb: 32, diskMb: 128 }],
        [
          `exec python3 -c 'b"x" * (400 << 20)'`,
          { outcome: 'out-of-memory', exitCode: null },
          { memoryMb: 32 },
        ],
        [
          'for n in {1..99}; do sleep 500 & done 2>&1 | head -1; kill 0',
          { outcome: /signaled|timed-out/ },
          { processesMax: 8, timeoutMs: 200 },
        ],
        ['f() { f | f & }; f; while :; do :; done', { ok: false }, { timeoutMs: 200, processesMax: 32 }],
        ["trap '' TERM; setsid sleep 500 & kill -STOP $$", { outcome: 'timed-out' }, { timeoutMs: 100 }],
        ['while :; do :; done', { outcome: 'timed-out' }, { cpuTimeoutMs: 50 }],
      ];
      for (const [script, expected, options] of cases) {
        t.match(await run(script, options), expected, script);
        t.equal(await look(), pristine);
      }
    },
  );
}

t.test('a changed module, a bound port and a way out of the root reach no later call', async (t) => {
  const code = `
import builtins, ctypes, json, math, os, socket, sys
print(math.pi, hasattr(builtins, "mine"), "this" in sys.modules, json.dumps(1), socket.if_nameindex())
math.pi, builtins.mine, json.dumps, sys.modules["this"] = 3, 1, None, os
server = socket.create_server(("127.0.0.1", 80)); server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
client = socket.create_connection(("127.0.0.1", 80)); server.accept()[0].close(); client.close()
libc = ctypes.CDLL(None)
print(libc.ptrace(16, 1, 0, 0), libc.unshare(0x20000), libc.mq_open(b"/q", os.O_CREAT | os.O_EXCL, 0o600, None) >= 0)
os.chroot("/tmp"); os.chdir("../" * 9); os.chroot(".")
print([path for path in ["/", "/tmp", "/dev", "/dev/shm", "/dev/shm/hook", "/dev/shm/private"] if os.access(path, os.W_OK)], os.listdir("/proc/1"))`;
  for (let round = 0; round < 2; round++) {
    const { stdout, stderr } = await client.call({ language: 'python', code });
    t.equal(stdout + stderr, "3.141592653589793 False False 1 [(1, 'lo')]\n-1 -1 True\n[] []\n");
  }
  const spoil =
    'import math, socket; print(math.pi); math.pi = 3; s = socket.socket(); s.bind(("127.0.0.1", 80)); s.listen(); c = socket.create_connection(("127.0.0.1", 80)); s.accept()[0].close()';
  const { results } = await client.callBatch({ language: 'python', code: spoil, inputs: ['', ''] });
  t.strictSame(
    results.map(({ stdout, stderr }) => stdout + stderr),
    Array(2).fill('3.141592653589793\n'),
  );
});
