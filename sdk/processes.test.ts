// Streaming, background processes and terminals, in real containers.
import t from 'tap';
import { TestNode, until } from '../scripts/testing/test-node.js';
import { Gate, textOf } from './testing/real.js';

const node = await TestNode.start(t);
const client = await node.connect();
const box = await client.sandbox({ name: 'processes' });

await t.test('output arrives while the command runs, with a character cut in two made whole', async (t) => {
  const gate = new Gate();
  const seen = { stdout: '', stderr: '' };
  const running = box.exec(`printf 'a\\303'; printf oops >&2; ${gate.wait}; printf '\\251\\377\\000b'`, {
    onStdout: (text) => (seen.stdout += text),
    onStderr: (text) => (seen.stderr += text),
  });
  await until('the first output has come', () => seen.stdout === 'a' && seen.stderr === 'oops');
  await gate.open();
  const result = await running;
  t.same(seen, { stdout: 'aé\ufffd\0b', stderr: 'oops' });
  t.same([result.stdout, [...result.stdoutRaw]], [seen.stdout, [0x61, 0xc3, 0xa9, 0xff, 0, 0x62]]);
});

await t.test('past the limit, head and tail are kept, and offsets count what was dropped', async (t) => {
  const child = await box.spawn('printf head; head -c 1000000 /dev/zero; printf tail', { outputBytesMax: 8 });
  t.match(await child.wait(), { stdout: /^headtail$/, truncated: true, stdoutSizeBytes: 1_000_008 });
  const chunks = [];
  for await (const { offset, text } of child.output()) chunks.push([offset, text]);
  t.same(chunks, [
    [0, 'head'],
    [1_000_004, 'tail'],
  ]);
});

await t.test(
  'a client that drops and attaches later gets every line once, and again after the end',
  async (t) => {
    const gate = new Gate();
    const lines = (from: number, to: number) =>
      Array.from({ length: to - from + 1 }, (_, n) => `${from + n}\n`).join('');
    const dropped = await node.connect();
    const started = await (
      await dropped.sandbox({ name: 'drop' })
    ).spawn(`seq 1 100; ${gate.wait}; seq 101 50000; exit 5`);
    const { value: first } = await started.output().next();
    await dropped.close();

    const child = (await client.attach('drop')).process(started.step);
    const rest = textOf(child.output({ stdoutOffset: first.offset + first.data.length }));
    await gate.open();
    t.equal(first.text + (await rest), lines(1, 50_000));
    t.equal((await child.wait()).exitCode, 5);

    await client.stop('drop');
    const late = (await client.attach('drop')).process(started.step);
    t.equal(await textOf(late.output()), lines(1, 50_000));
    t.equal((await late.wait()).exitCode, 5);
  },
);

await t.test('a reader that never reads stalls neither the process nor another reader', async (t) => {
  const gate = new Gate();
  const child = await box.spawn(`echo start; ${gate.wait}; head -c 20M /dev/zero; echo end`);
  await child.output().next();
  await gate.open();
  t.match(await textOf(child.output()), /^start\n\0+end\n$/);
  t.match(await child.wait(), { ok: true, stdoutSizeBytes: 20 * 2 ** 20 + 10 });
});

await t.test('stdin arrives in call order, however large, until it is ended', async (t) => {
  const child = await box.spawn(['cat'], { stdin: 'a', keepStdinOpen: true });
  const large = 'x'.repeat(700_000);
  await Promise.all([
    child.stdin.write('b'),
    child.stdin.write(large),
    child.stdin.write('c'),
    child.stdin.end(),
  ]);
  t.ok((await child.wait()).stdout === `ab${large}c`);
});

await t.test('kill signals a process, and killProcesses ends them all', async (t) => {
  const polite = await box.spawn('trap "echo bye; exit 9" TERM; echo ready; while :; do sleep 0.05; done');
  await polite.output().next();
  await polite.kill('SIGTERM');
  t.match(await polite.wait(), { exitCode: 9, stdout: 'ready\nbye\n' });
  await polite.kill();

  const sleeper = await box.spawn('echo ready; sleep 1000');
  await sleeper.output().next();
  await box.shell('X=1');
  await box.killProcesses();
  t.match(await sleeper.wait(), { outcome: 'signaled', signal: 'SIGKILL' });
  t.equal((await box.shell('echo "<$X>"')).stdout, '<>\n');
});

await t.test('a spawn that cannot start, and a step that is none, say so when waited for', async (t) => {
  await t.rejects((await box.spawn('true', { user: 'nobody-here' })).wait(), { code: 'cannot-start' });
  await t.rejects(box.process(9999).wait(), { blame: 'caller' });
});

await t.test('a terminal takes keys and a new size', async (t) => {
  const terminal = await box.terminal({
    command: 'stty size; read name; stty size; echo "hi $name"; exit 4',
    columns: 100,
    rows: 30,
  });
  const output = terminal.output();
  let firstLine = '';
  while (!firstLine.endsWith('\n')) firstLine += (await output.next()).value.text;
  await terminal.resize({ columns: 50, rows: 10 });
  await Promise.all([terminal.write('wor'), terminal.write('ld\r')]);
  t.match(firstLine + (await textOf(output)), /^30 100\s+world\s+10 50\r\nhi world\r\n$/);
  t.equal((await terminal.wait()).exitCode, 4);
  await t.resolves(terminal.write('too late'));
});
