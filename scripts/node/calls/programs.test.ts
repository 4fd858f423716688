// What a program sees and what its caller gets, on a real node.
import { createHash, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import t from 'tap';
import { LANGUAGES, type CallOptions } from '../../../sdk/index.js';
import { TestNode } from '../../testing/test-node.js';
import { TOOLCHAIN, ensureToolchain } from '../../testing/toolchain.js';

const node = await TestNode.start(t);
await ensureToolchain(node.env.ROLLBOX_STORE, join(node.folder, 'toolchain'));
const client = await node.connect({
  languages: { awk: { file: 'main.awk', run: ['awk', '-f', 'main.awk'] } },
});
const layers = [TOOLCHAIN];
const python = (code: string, more: Partial<CallOptions> = {}) =>
  client.call({ language: 'python', code, ...more });
const bash = (code: string, more: Partial<CallOptions> = {}) =>
  client.call({ language: 'bash', code, ...more });
const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString();

t.test('a warm Python does what "python3 main.py" does', async (t) => {
  const fresh = { ...LANGUAGES.python, preload: null, preloadIfUsed: null };
  const programs: [code: string, stdout: string, exit: number | string, files?: Record<string, string>][] = [
    [
      'import sys; print(__name__, __file__, sys.argv, input())',
      "__main__ /call/main.py ['main.py', 'a b'] in\n",
      0,
    ],
    [
      'import os, sys; print(sys.path, sorted(os.environ), sorted(globals()), os.listdir("/proc/self/fd"), file=sys.stderr)',
      '',
      0,
    ],
    ['def f(): raise ValueError("x")\nprint("a", end=""); f()', 'a', 1],
    ['def f(:', '', 1],
    ['import sys; print("a"); sys.exit(7)', 'a\n', 7],
    ['raise SystemExit("why")', '', 1],
    ['import os; print("unflushed"); os._exit(3)', '', 3],
    ['import os, time; os.kill(os.getpid(), 2); time.sleep(50)', '', 'SIGINT'],
    ['import atexit; atexit.register(print, "last"); print("first")', 'first\nlast\n', 0],
    [
      'import threading as t; t.Thread(target=lambda: (t.main_thread().join(), print("late"))).start()',
      'late\n',
      0,
    ],
    ['import threading as t, time; t.Thread(target=time.sleep, args=[500], daemon=True).start()', '', 0],
    ['word = "bye"\nclass A:\n  def __del__(self): print(word)\na = A()', 'bye\n', 0],
    ['f = open("out", "w"); f.write("never closed")', '', 0],
    ['def g(): pass\nf = open(1, "w", closefd=False); f.write("in a cycle")', 'in a cycle', 0],
    [
      'import io, sys\ndef g(): pass\nf = io.TextIOWrapper(sys.stdout.buffer); f.write("wrapped")',
      'wrapped',
      0,
    ],
    [
      'import io, sys\ndef g(): pass\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer); print("replaced")',
      'replaced\n',
      0,
    ],
    ['import json; json.f = open(1, "w", closefd=False); json.f.write("held")', 'held', 0],
    ['def g(): pass\nf = open("out", "w"); f.write("in a cycle")', '', 0],
    [
      'import pickle, __main__\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))) is __main__.A)',
      'True\n',
      0,
    ],
    ['import json; json.f = open("out", "w"); json.f.write("held by a loaded module")', '', 0],
    [
      'import typing\nclass A:\n  def m(self): pass\ntyping.List[A]; f = open(1, "w"); f.write("cached")',
      'cached',
      0,
    ],
    ['import sys; sys.stdout = open("/dev/full", "w"); print("x")', '', 120],
    ['def f(n):\n  try: return f(n + 1)\n  except RecursionError: return n\nprint(f(0) > 990)', 'True\n', 0],
    ['import multiprocessing as m\nwith m.Pool(2) as p: print(p.map(abs, [-1, -2]))', '[1, 2]\n', 0],
    ['import os; print(os.read(0, os.fstat(0).st_size), open("/dev/stdin").read())', "b'in\\n' in\n\n", 0],
    ['import random; print(random.mine)', '1\n', 0, { 'random.py': 'mine = 1' }],
  ];
  await Promise.all(
    programs.map(async ([code, stdout, exit, files]) => {
      const options = { files, stdin: 'in\n', args: ['a b'], env: { A: '1' }, returnFiles: ['out'] };
      const [warm, cold] = (
        await Promise.all([python(code, options), python(code, { ...options, language: fresh })])
      ).map((end) => [end.stdout, end.exitCode ?? end.signal, end.stderr, text(end.files.out)]);
      t.strictSame(warm, cold, code);
      t.strictSame(warm.slice(0, 2), [stdout, exit]);
    }),
  );
  t.equal((await python('import sys; print("typing" in sys.modules)')).stdout, 'True\n', 'and it is warm');
  const verbose = await python('from typing import List\ndef f(x: List[int]): pass', {
    env: { PYTHONVERBOSE: '1' },
  });
  t.notMatch(verbose.stderr, /# cleanup/, 'an ordinary program ends without taking the loaded modules apart');
  t.match((await python('exit()', { env: { PYTHONVERBOSE: '1' } })).stderr, /# cleanup/);
  const seeded = await python('import sys; print(sys.flags.hash_randomization)', {
    env: { PYTHONHASHSEED: '0' },
  });
  t.equal(seeded.stdout, '0\n', 'a variable that Python reads at its start holds');
});

t.test('no two runs share a random seed', async (t) => {
  const code = `import sys; warm = "numpy" in sys.modules
import numpy, random
print(warm, random.random(), numpy.random.rand(), numpy.random.default_rng().random())`;
  const { results } = await client.callBatch({ language: 'python', code, layers, inputs: ['', '', ''] });
  const rows = results.map(({ stdout }) => stdout.trim().split(' '));
  t.strictSame(
    rows.map(([warm]) => warm),
    ['True', 'True', 'True'],
    results[0].stderr,
  );
  t.equal(new Set(rows.flatMap((row) => row.slice(1))).size, 9);
});

t.test('C, C++ and JavaScript, with compiling apart from running', async (t) => {
  const [c, broken, cpp, js] = await Promise.all([
    client.call({
      ...{ language: 'c', layers, stdin: '49', memoryMb: 16 },
      code: '#include <math.h>\n#include <stdio.h>\n#warning look\nint main() { double x; scanf("%lf", &x); printf("%g", sqrt(x)); return 3; }',
    }),
    client.call({ language: 'c', layers, code: 'int main() { return x; }' }),
    client.call({
      ...{ language: 'c++', layers },
      code: '#include <stdexcept>\nint main() { throw std::runtime_error("thrown"); }',
    }),
    client.call({
      language: 'javascript',
      layers,
      stdin: '20',
      code: 'console.log(fs = require("fs").readFileSync(0) * 2)',
    }),
  ]);
  t.has(c, { ok: false, exitCode: 3, stdout: '7', stderr: '' });
  t.match(c.compile, { ok: true, stderr: /warning: .*look/ });
  t.has(broken, { ok: false, exitCode: 1, stderr: '', durationMs: 0 });
  t.match(broken.compile, { ok: false, stderr: /main\.c:1.*undeclared/ });
  t.match(cpp, { outcome: 'signaled', signal: 'SIGABRT', stderr: /thrown/, compile: { ok: true } });
  t.has(js, { ok: true, stdout: '40\n', compile: null });
});

t.test('a batch compiles once, parts its runs, and can stop at the first failure', async (t) => {
  const language = {
    file: 'main.sh',
    compile: ['sh', '-c', 'head -c 9 /dev/urandom | base64 >built'],
    run: ['sh', 'main.sh'],
  };
  const code = 'read n; cat built >&2; ls; echo spoilt >built; touch left; exit $n';
  const all = await client.callBatch({ language, code, inputs: ['0', Buffer.from('4'), { stdin: '0' }] });
  t.strictSame(
    [all.ok, all.compile.ok, all.results.map(({ exitCode }) => exitCode)],
    [false, true, [0, 4, 0]],
  );
  t.strictSame([...new Set(all.results.map(({ stdout }) => stdout))], ['built\nmain.sh\n']);
  t.equal(new Set(all.results.map(({ stderr }) => stderr)).size, 1);

  const inputs = [
    ['1', '2'],
    ['2', '4 \r\n\n'],
    ['3', '7'],
    ['4', '8'],
  ].map(([stdin, expected]) => ({ stdin, expected }));
  const some = await client.callBatch({
    language: 'awk',
    code: '{ print 2 * $1 }',
    inputs,
    stopOnFailure: true,
    outputBytesMax: 0,
  });
  t.strictSame(
    some.results.map(({ ok, matched, stdout }) => [ok, matched, stdout]),
    [
      [true, true, ''],
      [true, true, ''],
      [false, false, ''],
    ],
  );

  const spoiling = await client.callBatch({
    language: 'bash',
    code: 'ipcs -m | grep -c ^0x; ipcmk -M 4096 >&2',
    inputs: ['', ''],
  });
  t.strictSame(
    spoiling.results.map(({ ok, stdout }) => [ok, stdout]),
    [
      [true, '0\n'],
      [true, '0\n'],
    ],
    'across containers too',
  );
});

t.test('files and streams go in and out exactly, whatever their size', async (t) => {
  const large = randomBytes(3 * 2 ** 20 + 1);
  const end = await bash(
    'sha256sum; ./bin/tool; cat /task/a >/tmp/b; ln -s /tmp/b link; mkfifo pipe; ln -s /proc/version proc; truncate -s 1T huge',
    {
      stdin: large,
      files: { 'bin/tool': '#!/bin/sh\nprintf "a\\377\\000b" >&2', '/task/a': large, empty: '' },
      returnFiles: ['link', 'empty', 'absent', 'pipe', 'proc', 'bin', 'huge'],
    },
  );
  t.equal(end.stdout.slice(0, 64), createHash('sha256').update(large).digest('hex'));
  t.strictSame([...end.stderrRaw], [97, 255, 0, 98]);
  t.ok(large.equals(end.files.link));
  t.strictSame(
    { ...end.files, link: null, empty: text(end.files.empty) },
    { link: null, empty: '', absent: null, pipe: null, proc: null, bin: null, huge: null },
  );
  t.ok(end.truncated, 'for the file that is too large');
  t.has(await bash('printf ab; head -c 5M /dev/zero; printf yz; exit 7', { outputBytesMax: 5 }), {
    ...{ exitCode: 7, stdout: 'ab\0yz', truncated: true, stdoutSizeBytes: 5 * 2 ** 20 + 4 },
  });
  t.has(await bash('cat; echo a; echo b >&2', { mergeStderr: true }), { stdout: 'a\nb\n', stderr: '' });
});

t.test("an image's user and variables hold", async (t) => {
  const image = `test-call-user-${randomBytes(6).toString('hex')}`;
  await client.images.define({
    name: image,
    from: 'base',
    settings: { user: '1234:99', env: { MINE: 'x' } },
  });
  const code =
    'import os; open("new", "w"); open("main.py", "a"); print(os.getuid(), os.getgid(), os.environ["MINE"], os.access("/etc", os.W_OK), file=open("/dev/stdout", "w"))';
  t.has(await python(code, { image }), { stdout: '1234 99 x False\n', stderr: '' });
  await client.images.remove(image);
});

t.test("the caller's mistakes are errors that name their cause, never failed programs", async (t) => {
  const refusals: [Partial<CallOptions>, string, RegExp][] = [
    [{ language: 'cobol' }, 'invalid', /no language "cobol"\. Use python, bash/],
    [{ language: { file: 'a', run: [] } }, 'invalid', /"run"/],
    [{ language: 'c' }, 'unsupported', /cannot run "gcc"/],
    [
      { language: { file: 'a.py', run: ['python2.1', 'a.py'], preload: [] } },
      'unsupported',
      /python2\.1: No such file/,
    ],
    [{ image: 'no-such-image' }, 'not-found', /no-such-image/],
    [{ files: { '/etc': 'x' } }, 'invalid', /"\/etc" \(EISDIR\)/],
    [{ files: { '/proc/sys/kernel/hostname': 'x' } }, 'invalid', /hostname" \(EXDEV\)/],
    [{ files: { './main.py': 'x' } }, 'invalid', /"code" goes/],
    [{ timeoutMs: -1 }, 'invalid', /"timeoutMs"/],
    [{ timeout: 1 } as object, 'invalid', /unknown field "timeout"/],
    [{ stdin: Buffer.alloc(65 * 2 ** 20) }, 'invalid', /the limit is 67108864/],
  ];
  for (const [options, code, message] of refusals)
    await t.rejects(python('', options), { code, blame: 'caller', message });
});
