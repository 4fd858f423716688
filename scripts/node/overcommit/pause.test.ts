import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { leftovers } from '../../../backends/container/index.js';
import type { Sandbox } from '../../../sdk/index.js';
import { askHolder, outputOf, startHolder } from '../../bench/overcommit/holder.js';
import { gate, openGate, untilHeld, untilHistory } from '../../testing/gates.js';
import { TestNode, until } from '../../testing/test-node.js';

const node = await TestNode.start(t, { args: ['--swap=64MiB', '--heartbeat=250ms'] });
const client = await node.connect();

const json = async (...args: string[]) => JSON.parse(await node.succeed([...args, '--json']));
const statusOf = async (name: string) => (await client.history(name)).sandbox.status;

async function restEvents(name: string) {
  return (await client.history(name)).events.filter(({ type }) => type === 'paused' || type === 'woken');
}

async function startTicking(box: Sandbox): Promise<void> {
  const ticking = 'while :; do date +%s%3N >> /tmp/ticks; sleep 0.02; done';
  outputOf(await box.exec(`(${ticking}) & until [ -s /tmp/ticks ]; do sleep 0.02; done`));
}

/** Waits for a tick after `toMs`, and gives those between the two times. */
async function ticksBetween(box: Sandbox, fromMs: number, toMs: number): Promise<number[]> {
  const ticks = await until('the background job goes on', async () => {
    const times = (await box.files.readText('/tmp/ticks')).split('\n').map(Number);
    return times.some((atMs) => atMs > toMs) && times;
  });
  return ticks.filter((atMs) => atMs > fromMs && atMs < toMs);
}

await t.test("a pause stops background jobs, and a running command's time-out", async (t) => {
  // On a machine so slow that the command is awake for its whole time-out, a round shows nothing and is redone.
  for (let timeoutMs = 2000; ; timeoutMs *= 2) {
    const name = `clock-${timeoutMs}`;
    const box = await client.sandbox({ name });
    await startTicking(box);
    const startMs = Date.now();
    const running = box.exec(gate('a'), { timeoutMs }).catch((error) => error);
    await box.exec(`timeout ${timeoutMs / 1000} sh -c 'until [ -e /tmp/held-a ]; do sleep 0.02; done'`);
    t.equal((await box.pause()).status, 'paused');
    const frozenMs = Date.now();
    await sleep(timeoutMs + 100);
    const thawMs = Date.now();
    await box.files.write('/tmp/open-a', '');
    const result = await running;
    const awakeMs = Date.now() - startMs - (thawMs - frozenMs);
    t.strictSame(await ticksBetween(box, frozenMs, thawMs), []);
    await box.stop();
    if (awakeMs >= timeoutMs) continue;
    t.match(result, { outcome: 'exited', exitCode: 0 });
    t.ok(result.durationMs < timeoutMs, 'its duration leaves the pause out');
    break;
  }
});

await t.test('any step wakes, and looking does not', async (t) => {
  const box = await client.sandbox({ name: 'any' });
  await box.shell('X=kept');
  const steps = {
    exec: () => box.exec(['true']),
    shell: async () => t.equal((await box.shell('echo $X')).stdout, 'kept\n'),
    write: () => box.files.write('/tmp/a', 'a'),
    read: () => box.files.read('/tmp/a'),
    spawn: async () => (await box.spawn(['true'])).wait(),
    remember: () => box.remember('key', () => 1),
    killProcesses: () => box.killProcesses(),
  };
  for (const [kind, step] of Object.entries(steps)) {
    await box.pause();
    await client.history('any');
    await client.annotate('any', { kind });
    await client.attach('any');
    await client.usage(box.node);
    t.equal(await statusOf('any'), 'paused');
    await step();
    t.equal(await statusOf('any'), 'running', kind);
  }
  const rounds = Object.keys(steps).flatMap(() => [
    { type: 'paused', reason: /asked for it/ },
    { type: 'woken', reason: /step \d+/ },
  ]);
  t.match(await restEvents('any'), { ...rounds, length: rounds.length });
  await box.stop();
});

await t.test('a resumed worker replays without waking, and wakes by joining the frozen step', async (t) => {
  const script = `echo once >> /tmp/runs; ${gate('b')}; cat /tmp/runs`;
  const first = await node.connect();
  const early = await first.sandbox({ name: 'joined' });
  await early.exec(['true']);
  const abandoned = t.rejects(early.exec(script), { code: 'closed' });
  await untilHeld(client, 'joined', 'b');
  await first.close();
  await abandoned;
  await client.pause('joined');

  const box = await client.sandbox({ name: 'joined' });
  t.match(await box.exec(['true']), { replayed: true });
  t.match(box, { resumed: true, status: 'paused' });
  t.equal(await statusOf('joined'), 'paused');
  const joined = box.exec(script);
  await untilHistory(client, 'joined', ({ sandbox }) => sandbox.status === 'running');
  await openGate(client, 'joined', 'b');
  t.equal((await joined).stdout, 'once\n');
  await box.stop();
});

await t.test('a pause outlives the daemon, and wakes without prefetch too', async (t) => {
  const box = await client.sandbox({ name: 'survivor' });
  outputOf(await startHolder(box, 16, 1));
  const checksum = outputOf(await askHolder(box, 1));
  await startTicking(box);
  await box.pause();
  const frozenMs = Date.now();
  await node.killDaemon();
  await node.up(['--no-prefetch']);
  await client.pause('survivor');
  const { sandboxes } = await client.usage(box.node);
  t.match(sandboxes, [{ name: 'survivor', activity: 'paused' }]);
  t.notOk((await restEvents('survivor')).some(({ type }) => type === 'woken'));

  t.strictSame(await ticksBetween(box, frozenMs, Date.now()), []);
  t.equal(outputOf(await askHolder(box, 1)), checksum);
  await box.stop();
});

await t.test('rollbox pause, wake and stop, by name and by label', async (t) => {
  const jobs = { a1: 'a', a2: 'a', b1: 'b' };
  for (const [name, job] of Object.entries(jobs)) await client.sandbox({ name, labels: { job } });
  const statuses = () => Promise.all(Object.keys(jobs).map(statusOf));

  t.strictSame(await json('pause', '--label', 'job=a'), { paused: 2, notFound: [] });
  t.strictSame(await statuses(), ['paused', 'paused', 'running']);
  t.match(await json('ls', '--status', 'paused'), { 0: { name: 'a1' }, 1: { name: 'a2' }, length: 2 });
  t.match(await node.cli(['pause', 'missing', 'b1']), {
    code: 2,
    stdout: 'Paused 1 sandbox.',
    stderr: /missing/,
  });
  t.strictSame(await json('wake', '-l', 'job=a'), { woken: 2, notFound: [] });
  t.strictSame(await statuses(), ['running', 'running', 'paused']);

  await client.pause('a1');
  t.match(await json('stop', '-l', 'job=a'), { stopped: 2 });
  t.match(await node.cli(['wake', 'a1', 'b1']), {
    code: 0,
    stdout: 'Woke 1 sandbox.',
    stderr: /"a1".*ended/,
  });
  t.strictSame(await statuses(), ['stopped', 'stopped', 'running']);
  t.match(await node.cli(['pause']), { code: 2, stderr: /names or --label/ });
  await client.stop('b1');
});

await t.test('pauseAfterMs pauses an idle sandbox, and pausedTimeoutMs ends a forgotten one', async (t) => {
  const box = await client.sandbox({ name: 'napper', pauseAfterMs: 100 });
  const forgotten = await client.sandbox({ name: 'forgotten', pauseAfterMs: 100, pausedTimeoutMs: 100 });
  await box.shell('X=kept');
  await untilHistory(client, 'napper', ({ sandbox }) => sandbox.status === 'paused');
  t.match((await restEvents('napper')).at(-1), { reason: /pauseAfterMs/ });
  t.equal((await box.shell('echo $X')).stdout, 'kept\n');
  await untilHistory(client, 'forgotten', ({ sandbox }) => sandbox.status === 'expired');
  await t.rejects(forgotten.exec(['true']), { code: 'expired' });
  await box.stop();
});

await t.test('stop and down leave nothing of a paused sandbox', async (t) => {
  const boxes = await Promise.all(['stopped', 'downed'].map((name) => client.sandbox({ name })));
  for (const box of boxes) {
    await startTicking(box);
    await box.pause();
  }
  const tracesOf = async ({ id }: Sandbox) =>
    (await leftovers(node.home)).filter((trace) => trace.includes(id));
  const hasSwap = () => readFileSync('/proc/swaps', 'utf8').includes(node.folder);
  t.not((await tracesOf(boxes[0])).length, 0);
  await boxes[0].stop();
  await until('the stopped sandbox is gone', async () => (await tracesOf(boxes[0])).length === 0);
  t.not((await tracesOf(boxes[1])).length, 0);
  t.ok(hasSwap());

  await node.down();
  t.strictSame([await leftovers(node.home), hasSwap()], [[], false]);
  await node.up();
  t.ok(hasSwap(), 'the home remembers --swap');
  t.equal(await statusOf('downed'), 'evicted');
});
