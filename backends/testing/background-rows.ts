import type { Source } from '../../actors/ports/backend.js';
import {
  exec,
  gate,
  MiB,
  patternSource,
  ran,
  shell,
  sourceOf,
  terminal,
  until,
  type Group,
  type Site,
} from './driver.js';

export async function backgroundRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t);
  const input = (step: number, data: Source, end = false) => box.step({ kind: 'input', step, data, end });

  await t.test('output is served by offset while the command runs, and says what was dropped', async (t) => {
    const { number, end } = box.start(
      exec(`printf abcd; ${gate('/tmp/more')}; printf efghijkl`, { outputBytesMax: 6 }),
    );
    const from = async (offset: number, waitMs = 0): Promise<string> => {
      const { stdout } = await box.guest.output(number, offset, 0, waitMs);
      return `${stdout.offset}:${Buffer.from(stdout.data)}`;
    };
    await box.printed(number, 'abcd');
    t.same([await from(1), await from(4, 10)], ['1:bcd', '4:']);
    const waiting = from(4, 600_000);
    await box.exec('touch /tmp/more');
    t.equal(await waiting, '9:jkl');
    await end;
    t.same([await from(0), await from(3), await from(12, 600_000)], ['0:abc', '9:jkl', '12:']);
    box.guest.acknowledge(number);
    t.equal(await from(0, 600_000), '0:');
  });

  await t.test('input steps follow stdin, in order', async (t) => {
    const { number, end } = box.start(exec(['cat'], { stdin: sourceOf('a'), keepStdinOpen: true }));
    await Promise.all([
      input(number, sourceOf('b')),
      input(number, sourceOf('')),
      input(number, sourceOf('c'), true),
    ]);
    t.has(ran(await end), { out: 'abc', exitCode: 0 });
    t.same(await input(number, sourceOf('late')), { kind: 'none' });
  });

  await t.test('input waits for a process that does not read, and holds up no other step', async (t) => {
    const { number, end } = box.start(exec(`${gate('/tmp/read')}; wc -c`, { keepStdinOpen: true }));
    let pulled = 0;
    const feeding = input(
      number,
      patternSource(20 * MiB, (offset) => (pulled = offset)),
      true,
    );
    for (let round = 0; round < 20; round++) await box.exec(['true']);
    t.ok(pulled < 2 * MiB, `${pulled} bytes were pulled`);
    await box.exec('touch /tmp/read');
    await feeding;
    t.equal(ran(await end).out, `${20 * MiB}\n`);
  });

  await t.test('input ends when the process closes its stdin', async (t) => {
    const { number, end } = box.start(exec('exec <&-; sleep 1000', { keepStdinOpen: true }));
    t.same(await input(number, patternSource(2 * MiB)), { kind: 'none' });
    await box.step({ kind: 'signal', step: number, signal: 'SIGKILL' });
    t.has(await end, { outcome: 'signaled', signal: 'SIGKILL' });
  });

  await t.test("a signal reaches the step's descendants and nothing else", async (t) => {
    const other = box.start(exec(['sleep', '600']));
    const { number, end } = box.start(exec('(setsid sleep 601 &); sleep 602'));
    const sleepers = async (): Promise<string> => (await box.exec(['pgrep', '-cfx', 'sleep 60.'])).out.trim();
    await until('all three sleep', async () => (await sleepers()) === '3');
    await box.step({ kind: 'signal', step: number, signal: 'SIGTERM' });
    t.has(await end, { outcome: 'signaled', signal: 'SIGTERM', exitCode: null });
    await until('one is left', async () => (await sleepers()) === '1');
    t.same(await box.step({ kind: 'signal', step: number, signal: 'SIGKILL' }), { kind: 'none' });
    await box.step({ kind: 'signal', step: other.number, signal: 'SIGINT' });
    t.has(await other.end, { signal: 'SIGINT' });
  });

  await t.test('kill-all leaves no process, and spares later steps', async (t) => {
    await box.exec('setsid -f sleep 1000', { user: 'user' });
    const spawned = box.start(exec(['sleep', '1000']));
    const scripted = box.start(shell('X=1; echo in; sleep 1000'));
    await box.printed(scripted.number, 'in');
    await box.step({ kind: 'kill-all' });
    t.equal(await box.text(['pgrep', '-c', '.']), '1', 'only the guest');
    t.has(await spawned.end, { outcome: 'signaled', signal: 'SIGKILL' });
    t.has(await scripted.end, { outcome: 'signaled', shellEnded: true });

    await box.shell('X=1');
    const [, fresh, queued] = await Promise.all([
      box.step({ kind: 'kill-all' }),
      box.exec('sleep 0.1; echo a'),
      box.shell('echo b$X'),
    ]);
    t.same([fresh.out, queued.out], ['a\n', 'b\n']);
  });

  await t.test('a terminal has a size, takes each key once, and interrupts', async (t) => {
    const { number, end } = box.start(terminal(null, { user: 'user', columns: 100, rows: 30 }));
    let typed = 0;
    const type = async (keys: string): Promise<void> => {
      const [offset, data] = [typed, Buffer.from(keys)];
      typed += data.length;
      await until('the keys are taken', async () => (await box.guest.type(number, offset, data)) === typed);
      t.equal(await box.guest.type(number, offset, data), typed);
    };
    // Readline sets the size that it last saw whenever it starts on a line, so resize while it is not reading.
    await type('N=$((N+1)); stty size; read; stty size; sleep 700\n');
    await box.printed(number, '30 100');
    await box.guest.resize(number, { columns: 50, rows: 10 });
    await type('\n');
    await box.printed(number, '10 50');
    await until('it sleeps', () => box.holds('pgrep -fx "sleep 700"'));
    await type('\x03');
    await until('it is interrupted', async () => !(await box.holds('pgrep -fx "sleep 700"')));
    await type('exit $((N+40))\n');
    t.has(await end, { exitCode: 41 });
  });

  await t.test("a terminal's command gives all its output", async (t) => {
    const end = await box.step(terminal('test -t 0 && echo $TERM; seq 20000'), ran);
    t.match(end.out, /^xterm-256color\r\n1\r\n[^]*\n20000\r\n$/);
  });
}
