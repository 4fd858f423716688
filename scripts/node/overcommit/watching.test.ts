import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { gate, untilHeld } from '../../testing/gates.js';
import { CLI, TestNode, until } from '../../testing/test-node.js';
import { rememberedConfig, settingsOf } from '../config.js';
import { createScraper } from '../metrics.js';

const node = await TestNode.start(t, {
  args: ['--memory=1GiB', '--memory-overcommit=12.5', '--cpu-overcommit=1000', '--no-prefetch'],
});
const client = await node.connect();

/** `top` gives a node only seconds to answer, which a busy machine can miss. */
function top(...args: string[]): Promise<string> {
  return until('top hears from the node', async () => {
    const { code, stdout, stderr } = await node.cli(['top', ...args]);
    if (code !== 0 && !stdout.includes('did not answer')) throw new Error(stderr + stdout);
    return code === 0 && stdout;
  });
}

/** Refuses any line that is not Prometheus's text format, a sample without a type, and a series given twice. */
function parseMetrics(text: string): Map<string, number> {
  const samples = new Map<string, number>();
  let family = '';
  for (const line of text.split('\n').filter((line) => line && !/^# HELP \w+ \S/.test(line))) {
    const type = /^# TYPE ([a-z_]+) (counter|gauge)$/.exec(line);
    const sample = /^(([a-z_]+)(?:\{[a-z]+="[a-z-]+"\})?) (\d+(?:\.\d+)?(?:e[+-]\d+)?)$/.exec(line);
    if (type) family = type[1];
    else if (sample?.[2] === family && !samples.has(sample[1])) samples.set(sample[1], Number(sample[3]));
    else throw new Error(`Not a metric: ${line}`);
  }
  return samples;
}

await node.succeed([
  'exec',
  '--priority=best-effort',
  '--cpus=2',
  '--memory=4GiB',
  'spinner',
  '--',
  'while :; do :; done &',
]);
const busy = await client.sandbox({ name: 'busy\x1b[2J' });
busy.exec(gate('a')).catch(() => {});
await untilHeld(client, busy.name, 'a');
await (await client.sandbox({ name: 'paused' })).pause();
await client.sandbox({ name: 'unlucky' });
await client.fault('unlucky', 'evicted');
await until('the evicted one is gone', async () => (await client.status()).nodes[0].sandboxes === 3);

await t.test('top shows asked against used, and rates', async (t) => {
  const spinnerIn = ({ sandboxes }) => sandboxes.find(({ name }) => name === 'spinner');
  const sample = await until('the spinner has had a core', async () => {
    const taken = JSON.parse(await top('--json', '--interval=200ms'));
    return spinnerIn(taken)?.cpuRate > 0 && taken;
  });
  t.match(sample.nodes, [
    {
      node: node.file.node,
      report: { memoryTotalMb: 1024, memoryAskedMb: 6144, memoryAskedMaxMb: 12_800, cpusAsked: 4 },
      activities: { creating: 0, busy: 1, held: 0, idle: 1, paused: 1 },
      tally: { endings: { evicted: 1 } },
    },
  ]);
  t.match(spinnerIn(sample), {
    activity: 'idle',
    priority: 'best-effort',
    asked: { cpus: 2, memoryMb: 4096 },
  });
  await client.pause('spinner');

  const text = await top('--interval=1ms');
  t.match(text, /^busy\\u001b\[2J +busy +1 +(\d+%|-) +1\.0G /m);
  t.notMatch(text, '\x1b');
});

await t.test('on a terminal top refreshes until q, and gives the screen back', async (t) => {
  const command = `'${process.execPath}' '${CLI}' top --interval=50ms`;
  const options = { input: null, env: { TERM: 'xterm' } };
  const { child, printed, ended } = node.launch('script', ['-qefc', command, '/dev/null'], options);
  await until('it has drawn twice', () => printed.stdout.split('q to quit').length > 2);
  child.stdin.write('q');
  const { code, stdout } = await ended;
  t.equal(code, 0);
  t.ok(stdout.endsWith('\x1b[?1049l'));
});

await t.test('the metrics parse, count what happened, and hold no name of a sandbox', async (t) => {
  const response = await fetch(`${node.file.http}/metrics`, {
    headers: { authorization: `Bearer ${node.file.metricsToken}` },
  });
  const [type, text] = [response.headers.get('content-type'), await response.text()];
  t.match(type, /^text\/plain; version=0\.0\.4/);
  t.has(Object.fromEntries(parseMetrics(text)), {
    'rollbox_node_state{state="serving"}': 1,
    'rollbox_sandboxes{activity="busy"}': 1,
    'rollbox_sandboxes{activity="paused"}': 2,
    rollbox_memory_bytes: 2 ** 30,
    rollbox_memory_asked_bytes: 6 * 2 ** 30,
    'rollbox_events_total{type="created"}': 4,
    'rollbox_endings_total{reason="evicted"}': 1,
    'rollbox_endings_total{reason="lost"}': 0,
  });
  t.notMatch(text, /spinner|unlucky/);
});

await t.test('scrapes that overlap share one measurement, and a failed one is not kept', async (t) => {
  let measurements = 0;
  const scrape = createScraper(async () => {
    if (++measurements === 1) throw new Error('no cgroup');
    return client.usage(node.file.node);
  });
  await t.rejects(scrape(), /no cgroup/);
  const pages = await Promise.all([scrape(), scrape(), scrape()]);
  t.strictSame([measurements, new Set(pages).size], [2, 1]);
  await scrape();
  t.equal(measurements, 3);
});

await t.test('a task file takes the options of pausing and priority', async (t) => {
  const options = { priority: 'best-effort', pauseAfterMs: 60_000, pausedTimeoutMs: 120_000 };
  writeFileSync(join(node.folder, 'job.jsonl'), JSON.stringify({ name: 'a', verify: 'true', ...options }));
  t.match(JSON.parse(await node.succeed(['run', 'job.jsonl'])), { status: 'passed' });
  t.match((await client.history('job/a')).events[0], { type: 'created', spec: options });
});

await t.test('the settings are remembered, and the overcommit ratio stops admission', async (t) => {
  const settings = () => settingsOf(rememberedConfig(node.home));
  t.strictSame(settings(), { memoryOvercommit: 12.5, cpuOvercommit: 1000, prefetch: false });
  t.match(await node.cli(['up', '--memory=300MiB']), {
    code: 2,
    stderr: /twice --memory-headroom \(256MiB\)/,
  });
  await node.up(['--prefetch', '--memory-overcommit=6', '--queue-wait=100ms']);
  t.has(settings(), { memoryOvercommit: 6, cpuOvercommit: 1000, prefetch: true });
  await t.rejects(client.sandbox(), { code: 'overloaded' });
});
