import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { CLI, TestNode, until } from '../testing/test-node.js';

const node = await TestNode.start(t);

/** Runs `rollbox shell` on a real terminal, which script(1) makes, and waits for its prompt. */
async function openShell(name: string) {
  const script = `tty > tty; stty rows 30 cols 100; stty -g > before
    "$NODE" "$CLI" shell ${name}; code=$?; stty -g > after; exit $code`;
  const env = { NODE: process.execPath, CLI, SHELL: '/bin/sh', TERM: 'xterm' };
  const { child, printed, ended } = node.launch('script', ['-qefc', script, '/dev/null'], {
    env,
    input: null,
  });
  const shows = (pattern: RegExp) =>
    until(`the terminal shows ${pattern}`, () => pattern.test(printed.stdout));
  await shows(/[#$] $/);
  return { type: (keys: string) => child.stdin!.write(keys), shows, ended };
}

const noted = (file: string) => readFileSync(join(node.folder, file), 'utf8').trim();

t.test('a shell has a terminal that follows ours, and gets Ctrl-C', async (t) => {
  const { type, shows, ended } = await openShell('box');
  type('test -t 0 && echo size=$(stty size) $TERM\r');
  await shows(/size=30 100 xterm.*[#$] $/s);

  execFileSync('stty', ['-F', noted('tty'), 'rows', '41', 'cols', '123']);
  type('until [ "$(stty size)" = "41 123" ]; do sleep 0.05; done; echo resized=$?\r');
  await shows(/resized=0/);

  type(
    `python3 -c 'import time; print(6 * 7, "asleep", flush=True); [time.sleep(0.05) for _ in iter(int, 1)]'\r`,
  );
  await shows(/42 asleep/);
  type('\x03');
  await shows(/KeyboardInterrupt.*[#$] $/s);
  type('echo typed > /tmp/a; exit 5\r');
  t.equal((await ended).code, 5);
  t.equal(noted('after'), noted('before'), 'our terminal is restored');
  t.equal(await node.succeed(['exec', 'box', '--', 'cat /tmp/a']), 'typed\n');
});

t.test('Ctrl-] hangs up', async (t) => {
  const { type, shows, ended } = await openShell('');
  type(`exec sh -c 'echo $((6 * 7)) waits; read line'\r`);
  await shows(/42 waits/);
  type('\x1d');
  t.equal((await ended).code, 129);
  t.equal(noted('after'), noted('before'));
});

t.test('without a terminal it says what to use', async (t) => {
  t.match(await node.cli(['shell']), { code: 125, stderr: /needs a terminal.*exec -i/ });
});
