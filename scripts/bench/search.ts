// Listing and search as the index grows, and how fast it is rebuilt.
import { rmSync, statSync } from 'node:fs';
import pLimit from 'p-limit';
import { SILENT } from '../../actors/ports/world.js';
import { encode } from '../../actors/protocol/codec.js';
import { JOURNAL_FORMAT } from '../../actors/protocol/events.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import type { Page } from '../../actors/protocol/rollouts.js';
import { sandboxKey } from '../../actors/protocol/subjects.js';
import { connectStore } from '../../journal/index.js';
import type { Client } from '../../sdk/index.js';
import { say } from '../cli/print.js';
import { homePaths } from '../node/home-files.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { figure, type Figure, type Report } from './overcommit/figures.js';
import { latencyOf } from './samples.js';
import { madeUpRollout, RARE_TEXT, STEPS } from './search-rollouts.js';

const RUNS = 9;
const APPENDS_AT_ONCE = 64;
/** The store's limit, for each trajectory. Less than half of a store is for events. */
const STORE_BYTES_EACH = 40_000;
const limit = 100;

const QUESTIONS: Record<string, readonly [string, (client: Client) => Promise<Page<unknown>>]> = {
  newest: ['list the newest', (client) => client.rollouts({ order: 'newest', limit })],
  group: ['list one group', (client) => client.rollouts({ labels: { job: 'job-0', group: 'group-1' } })],
  name: ['list by a part of a name', (client) => client.rollouts({ name: 'group-1/', limit })],
  jobs: ['jobs', (client) => client.jobs()],
  common: ['search common text', (client) => client.search({ text: 'tests/', limit })],
  rare: ['search rare text', (client) => client.search({ text: RARE_TEXT, limit })],
  absent: ['search absent text', (client) => client.search({ text: 'cat /task/solution', limit })],
  labelled: [
    'search common text in one group',
    (client) => client.search({ text: 'tests/', labels: { group: 'group-1' } }),
  ],
  outcome: ['search by outcome', (client) => client.search({ outcome: 'timed-out', limit })],
};

async function timedMs(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

async function appendRollouts(node: TemporaryNode, from: number, to: number): Promise<void> {
  const { ROLLBOX_URL: url = '', ROLLBOX_TOKEN: token } = node.env;
  const { journal, close } = await connectStore({ url, token, logger: SILENT });
  const numbers = Array.from({ length: to - from }, (_, index) => from + index);
  await pLimit(APPENDS_AT_ONCE)
    .map(numbers, async (number) => {
      const { name, events } = madeUpRollout(number);
      const entry = {
        format: JOURNAL_FORMAT,
        counter: 0,
        writeId: 'bench',
        atMs: Date.now(),
        owner: null,
        events,
      };
      await journal.append(sandboxKey(DEFAULTS.project, name, journal.shardCount), encode(entry), 0);
    })
    .finally(close);
}

/** At a tenth of `trajectories`, and then at all of them. */
export async function measureSearch(node: TemporaryNode, trajectories: number): Promise<Report> {
  const client = await node.renew({ storeBytesMax: Math.max(2 ** 28, trajectories * STORE_BYTES_EACH) });
  const path = homePaths(node.home).archive;
  const report: Record<string, Figure> = {};
  let written = 0;
  for (const count of [Math.floor(trajectories / 10), trajectories]) {
    say(`Writing and indexing ${count} trajectories.`);
    await appendRollouts(node, written, count);
    written = count;
    rmSync(path, { force: true });
    const buildSeconds = (await timedMs(() => client.rollouts({ limit: 1 }))) / 1000;
    const { rows } = await client.jobs({ by: 'none' });
    const add = (key: string, title: string, ...rest: [number, string?, Figure['target']?]): void => {
      report[`${key}At${count}`] = figure(`${count}: ${title}`, ...rest);
    };
    add('indexed', 'trajectories in the index', rows[0]?.rollouts ?? 0, '', ['exactly', count]);
    add('rebuild', 'rebuild', buildSeconds, 's');
    add('rate', 'rebuild, steps a second', (count * STEPS) / buildSeconds);
    add('size', 'index file', statSync(path).size / 2 ** 20, 'MiB');
    for (const [key, [title, ask]] of Object.entries(QUESTIONS)) {
      const samplesMs: number[] = [];
      for (let run = 0; run < RUNS; run++) samplesMs.push(await timedMs(() => ask(client)));
      add(key, title, latencyOf(samplesMs).p50Ms, 'ms', ['under', 1000]);
    }
  }
  await node.clear();
  return report;
}
