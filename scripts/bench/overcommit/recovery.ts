// A full node's daemon is killed, and started again.
import { setTimeout as sleep } from 'node:timers/promises';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import pLimit from 'p-limit';
import { JOURNAL_PREFIX } from '../../../journal/jetstream/layout.js';
import type { Sandbox } from '../../../sdk/index.js';
import { localNode } from '../../node/local-node.js';
import { daemonPid, signalDaemon } from '../../node/lock.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { countAnswers, CROWD } from './density.js';
import { figure, type Report } from './figures.js';
import { outputOf } from './holder.js';

const STEPS_AT_ONCE = 256;
const POLL_MS = 10;

/** In rounds, so that the journals interleave as those of real rollouts do. */
async function takeSteps(boxes: readonly Sandbox[], count: number): Promise<void> {
  const limit = pLimit(STEPS_AT_ONCE);
  for (let turn = 0; turn < count; turn++)
    await limit.map(boxes, (box) => box.remember(`turn-${turn}`, () => `sample ${turn} of ${box.id}`));
}

/** The floor: the stock client's ordered consumer counts the messages of each shard in turn, and decodes none. */
async function readPlainly({ env }: TemporaryNode): Promise<{ entries: number; durationMs: number }> {
  const connection = await connect({ servers: env.ROLLBOX_URL, token: env.ROLLBOX_TOKEN });
  try {
    const shards: string[] = [];
    for await (const { config, state } of (await jetstreamManager(connection)).streams.list()) {
      if (config.subjects[0]?.startsWith(`${JOURNAL_PREFIX}sandbox.`) && state.messages > 0)
        shards.push(config.name);
    }
    const startMs = performance.now();
    let entries = 0;
    for (const shard of shards) {
      const consumer = await jetstream(connection).consumers.get(shard);
      for await (const message of await consumer.consume({ max_messages: 5000 })) {
        entries++;
        if (message.info.pending === 0) break;
      }
      await consumer.delete();
    }
    return { entries, durationMs: performance.now() - startMs };
  } finally {
    await connection.close();
  }
}

export async function measureRecovery(
  node: TemporaryNode,
  boxes: readonly Sandbox[],
  steps: number,
): Promise<Report> {
  const { home, client } = node;
  await takeSteps(boxes, steps);
  signalDaemon(home, 'SIGKILL');
  while (daemonPid(home) !== null) await sleep(POLL_MS);
  const reads = [await readPlainly(node), await readPlainly(node)];
  const readMs = Math.min(...reads.map(({ durationMs }) => durationMs));

  const startMs = performance.now();
  const ask = async (): Promise<{ answerMs: number; backMs: number }> => {
    // Asking before it listens would time the client's back-off.
    while (!localNode(home)) await sleep(POLL_MS, null, { signal: node.signal });
    outputOf(await (boxes.at(-1) as Sandbox).exec(['true']));
    const answerMs = performance.now() - startMs;
    // None is paused, so this changes nothing. It returns once each is replayed and its guest is connected again.
    await client.wake({ labels: CROWD });
    return { answerMs, backMs: performance.now() - startMs };
  };
  const [, { answerMs, backMs }] = await Promise.all([node.up({}), ask()]);
  return {
    entries: figure(`journal entries of ${boxes.length} sandboxes at ${steps} steps`, reads[0]?.entries ?? 0),
    firstAnswer: figure("from the daemon's start to a command's result", answerMs / 1000, 's', [
      'at most',
      5,
    ]),
    plainRead: figure('reading the entries with one consumer', readMs / 1000, 's'),
    allBack: figure("from the daemon's start until all are back", backMs / 1000, 's'),
    backRatio: figure('all back against the plain read', backMs / readMs, 'x', ['at most', 3]),
    answers: figure('sandboxes that answer afterwards', await countAnswers(boxes), '', [
      'exactly',
      boxes.length,
    ]),
  };
}
