import { errorOf, gate, ran, shell, type Group, type Site } from './driver.js';

export const SHELL_INIT = 'echo noise; READY=yes; echo x >>/tmp/starts';

export async function shellRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t, { shellInit: SHELL_INIT });
  const out = async (script: string): Promise<string> => (await box.shell(script)).out;

  await t.test('state lasts from step to step', async (t) => {
    t.has(await box.shell('cd /tmp; X=1; declare -a Y=(a b); f() { echo f; }; (exit 5)'), {
      exitCode: 5,
      out: '',
    });
    t.equal(await out('echo $? $PWD $X ${Y[1]} $(f) $READY'), '5 /tmp 1 b f yes\n');
  });

  await t.test('a heredoc is kept literally', async (t) => {
    t.has(await box.shell("cat <<'E'\n\t$x !y \\\nE"), { out: '\t$x !y \\\n', err: '', exitCode: 0 });
    t.equal(await out('echo "hi!there"'), 'hi!there\n');
  });

  await t.test("a syntax error is the shell's own, and ends nothing", async (t) => {
    for (const script of ['echo "open', 'if true; then']) {
      t.match(await box.shell(script), { exitCode: 2, shellEnded: false, err: /unexpected/ });
    }
    t.equal(await out('echo $X'), '1\n');
  });

  await t.test('nothing that a script sets derails the next step', async (t) => {
    for (const script of [
      'exec >/dev/null 2>&1 </dev/zero',
      'exec >&- 2>&- <&-',
      'exec 3>/tmp/three 4<&0',
      'PS1=; PS2=; PATH=; IFS=0123456789',
      'PROMPT_COMMAND="echo prompt"; PS1="$ "',
      'set -Cuf',
      'echo $UNSET_VARIABLE',
      'printf() { :; }; trap() { :; }; eval() { :; }',
      'break; return 4',
      'kill $$',
    ]) {
      t.equal((await box.shell(script)).shellEnded, false, script);
      t.has(await box.shell('echo "$X"; echo e >&2'), { out: '1\n', err: 'e\n', exitCode: 0 });
    }
  });

  await t.test('a shell that ends says so, and the next one gets shellInit', async (t) => {
    t.has(await box.shell('exit 3'), { exitCode: 3, shellEnded: true, err: '' });
    t.has(await box.shell('echo c $X $READY'), { out: 'c yes\n', shellEnded: false });
    t.has(await box.shell('set -euo pipefail'), { exitCode: 0, shellEnded: false });
    t.has(await box.shell('false'), { exitCode: 1, shellEnded: true });
    t.has(await box.shell('exec echo b'), { out: 'b\n', exitCode: 0, shellEnded: true });
    t.equal(await out('wc -l </tmp/starts'), '4\n');
  });

  await t.test('state survives a time-out, and the rest of the script never runs', async (t) => {
    await box.shell('X=2');
    for (const script of [
      'while :; do :; done',
      'spin() { while :; do sleep 0.01; done; }; spin',
      'touch /tmp/late$(sleep 100)',
      'sleep 100 & wait',
      'read a < <(sleep 100)',
      "trap '' INT; sleep 100 | cat",
      'kill -STOP $$',
    ]) {
      const end = await box.shell(`${script}; touch /tmp/late`, { timeoutMs: box.paced(250) });
      t.has(end, { outcome: 'timed-out', shellEnded: false, err: '' }, script);
      t.equal(await out('echo $X /tmp/late*'), '2 /tmp/late*\n');
    }
  });

  await t.test('state survives the time-out of a child that has used much CPU', async (t) => {
    const end = await box.shell("X=2; sh -c 'while :; do :; done'", { cpuTimeoutMs: 1200 });
    t.has(end, { outcome: 'timed-out', shellEnded: false });
    t.equal(await out('echo $X'), '2\n');
  });

  await t.test('a shell that cannot be interrupted is ended', async (t) => {
    const end = await box.shell("trap '' URG INT; while :; do :; done", { timeoutMs: box.paced(500) });
    t.has(end, { outcome: 'timed-out', shellEnded: true });
    t.equal(await out('echo $X $READY'), 'yes\n');
  });

  await t.test('steps queue, and their wait is not charged', async (t) => {
    const first = box.start(shell(`${gate('/tmp/go')}; ORDER=first`));
    const second = box.start(shell('echo $ORDER second', { timeoutMs: box.paced(1000) }));
    await box.exec(`sleep ${box.paced(1.2)}; touch /tmp/go`);
    t.has(ran(await first.end), { exitCode: 0 });
    t.has(ran(await second.end), { exitCode: 0, out: 'first second\n' });
  });

  await t.test('new secrets reach a running shell', async (t) => {
    const value = `it's "$(secret)"\n\t!`;
    await box.shell('X=3; set -x');
    await box.guest.setSecrets({ TOKEN: value, 'not;a name': 'other' });
    const end = await box.shell('set +x; printenv TOKEN; echo $X');
    t.equal(end.out, `${value}\n3\n`);
    t.notMatch(end.err, /secret/);
  });

  await t.test('a shell that was killed or stopped between steps fails no later step', async (t) => {
    await box.exec(['kill', '-STOP', (await out('echo $$')).trim()]);
    t.equal(await out('echo $X'), '3\n');
    await box.exec(['kill', '-KILL', (await out('echo $$')).trim()]);
    t.has(await box.shell('echo $X $READY'), { out: 'yes\n', exitCode: 0, shellEnded: false });
  });

  await t.test('shellInit has a time limit of its own', async (t) => {
    const sleep = `sleep ${box.paced(1.5)}`;
    const slow = await site.sandbox(t, { shellInit: sleep });
    t.has(await slow.shell(`${sleep}; echo a`, { timeoutMs: box.paced(2900) }), { exitCode: 0, out: 'a\n' });
  });

  await t.test('a shellInit that fails shows its output; one that hangs times out', async (t) => {
    const failing = await site.sandbox(t, { shellInit: 'nothing' });
    t.match(await failing.shell('echo a'), { out: 'a\n', err: /nothing: command not found/, exitCode: 0 });
    const hanging = await site.sandbox(t, { shellInit: 'sleep 100' });
    t.has(await hanging.shell('echo a', { timeoutMs: box.paced(200) }), {
      outcome: 'timed-out',
      shellEnded: true,
      out: '',
    });
  });

  await t.test('scripts fall back to sh; with no shell, words and files still work', async (t) => {
    const bare = await site.sandbox(t);
    await bare.remove('/bin/bash');
    t.equal(await bare.text('echo $0'), 'sh');
    await bare.shell('X=1');
    t.has(await bare.shell('if true; then'), { exitCode: 2, shellEnded: false });
    for (const script of ['sleep 100', 'while :; do :; done', 'sleep 100 & wait']) {
      t.has(await bare.shell(script, { timeoutMs: box.paced(250) }), {
        outcome: 'timed-out',
        shellEnded: false,
      });
    }
    t.has(await bare.shell('echo $X; exit 4'), { out: '1\n', exitCode: 4, shellEnded: true });

    await bare.remove('/bin/sh');
    for (const attempt of [bare.exec('true'), bare.shell('true')].map(errorOf)) {
      t.match(await attempt, { code: 'cannot-start', blame: 'workload', message: /no shell/ });
    }
    await bare.write('/tmp/a', 'file');
    t.equal(await bare.text(['cat', '/tmp/a']), 'file');
  });
}
