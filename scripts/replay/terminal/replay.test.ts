// What the platform does to a rollout, as `replay` and `diff` show it on a real node.
import t from 'tap';
import { gate, openGate, untilHeld } from '../../testing/gates.js';
import { CLI, TestNode, until } from '../../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect({ caller: 'trainer' });

t.test('a follower sees a pause, a restart of the daemon and a loss', async (t) => {
  const box = await client.sandbox({ name: 'eventful' });
  await box.remember('turn-0', () => ({ thought: 'look around' }));
  await box.pause();
  await box.fork(1, { names: ['child'] });
  const follower = node.launchCli(['replay', 'eventful', '--follow']);
  const held = box.shell(`echo before; ${gate('a')}; echo after`);
  await untilHeld(client, 'eventful', 'a');
  await until('the output shows', () => follower.printed.stdout.includes('│ before\n'));
  await node.killDaemon();
  await node.up();
  await openGate(client, 'eventful', 'a');
  await held;
  await client.fault('eventful', 'lost');

  const { code, stdout } = await follower.ended;
  t.equal(code, 0);
  t.match(stdout, /┆ thought: look around\n[^]*● paused[^]*● woken[^]*2 fork into 1[^]*│ child\n/);
  t.match(stdout, /│ before\n[^]*│ after\n[^]*● lost[^]*The platform failed/);
  t.match(stdout, /● node back {2}the daemon of \S+ was down/);
  t.match(await node.succeed(['replay', 'child']), 'forked  from step 2 of eventful');
});

t.test('attempts are listed, shown and compared', async (t) => {
  const play = async (answer: string, memoryMb: number) => {
    const box = await client.sandbox({ name: 'twice', ifExists: 'restart', memoryMb });
    await box.files.write('/tmp/answer', answer);
    await box.exec('seq 30000; cat /tmp/answer');
  };
  await play('a\n', 256);
  await play('b\n', 512);
  const [latest, first, parted] = await Promise.all([
    node.succeed(['replay', 'twice']),
    node.succeed(['replay', 'twice', '--attempt', '1', '--step', '1']),
    node.cli(['diff', 'twice', 'twice', '--attempt-a', '1']),
  ]);
  t.match(latest, /attempt 2[^]*│ b\n[^]*Attempt 1 ended as restarted after 2 steps/);
  t.match(first, /write \/tmp\/answer.*\n +< a\n/);
  t.equal(parted.code, 1);
  t.match(parted.stdout, /≠ memoryMb {2}A 256 {2}B 512\n[^]*they part here[^]*exec seq.*\n +A│ a\n +B│ b\n/);
});

t.test('the calls that grade a rollout are shown, to a program that follows too', async (t) => {
  const box = await client.sandbox({ name: 'graded' });
  const follower = node.launchCli(['replay', 'graded', '--follow', '--json']);
  const held = box.exec(gate('a'));
  await until('the running step shows', () => follower.printed.stdout.includes('"outcome":null'));
  await openGate(client, 'graded', 'a');
  await held;
  await until('its end shows', () => follower.printed.stdout.includes('"outcome":"ok"'));
  const inputs = [
    { stdin: '1', expected: '2' },
    { stdin: '2', expected: '5' },
  ];
  const code = String.raw`read n; echo $((2 * n)); printf '\033[2J' >&2`;
  await client.callBatch({ language: 'bash', code, inputs, key: 'grade', parent: 'graded' });
  await until('the call shows', () => follower.printed.stdout.includes('"type":"call"'));
  await client.annotate('graded', { reward: 0 });
  await box.stop();

  const rows = (await follower.ended).stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
  t.match(
    rows.filter(({ type, action }) => type !== 'note' && action?.kind !== 'write'),
    [
      { type: 'step', number: 1, outcome: null },
      { type: 'step', number: 1, outcome: 'ok' },
      {
        type: 'call',
        key: 'grade',
        ok: false,
        program: { inputs },
        results: [{ ok: true }, { ok: false, stdout: '4\n' }],
      },
      { type: 'verdict', reward: 0 },
    ],
  );
  const shown = await node.succeed(['replay', 'graded']);
  t.match(
    shown,
    /● call {2}grade \(bash\): wrong output on input 2; 1 of 2 passed\n.*input 2\n +< 2\n +│ 4\n +┃ \\x1b\[2J\n.*expected\n +< 5\n/,
  );
  t.match(shown, 'The call "grade" graded it: wrong output');
});

t.test('a reader may leave early, even one that follows', async (t) => {
  const box = await client.sandbox({ name: 'chatty' });
  const endless = box.exec('while :; do echo more; sleep 0.1; done').catch(() => null);
  const script = 'set -o pipefail; "$0" "$1" replay chatty --follow | head -n 7';
  const { code, stdout, stderr } = await node.launch('bash', ['-c', script, process.execPath, CLI]).ended;
  t.strictSame([code, stdout.split('\n').length, stderr], [0, 8, '']);
  await box.stop();
  await endless;
});

t.test('a wrong question gets its cause, and exit code 2', async (t) => {
  const wrong: [string[], RegExp][] = [
    [['replay'], /either a name or --label/],
    [['replay', 'twice', '--at', '3'], /no step 3: "twice" has 2 steps/],
    [['replay', '--label', 'group=none'], /No rollout .* has group=none/],
    [['diff', 'twice', 'nobody'], /no sandbox "nobody"/],
  ];
  await Promise.all(wrong.map(async ([args, stderr]) => t.match(await node.cli(args), { code: 2, stderr })));
  const noNode = await node.cli(['diff', 'a', 'b'], { env: { ROLLBOX_HOME: node.folder } });
  t.match(noNode, { code: 2, stderr: /No node is running/ }, 'for diff, 1 means only that they differ');
});
