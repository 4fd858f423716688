// A group is forked from a sandbox with fresh changes, beside a group that is created from the plain image.
import type { Sandbox } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { outputOf } from '../overcommit/holder.js';
import { latencyOf } from '../samples.js';

const WARM_UPS = 2;
const FILES = 200;
const FILE_BYTES = 50_000;
/** Random, so that no round finds its layer in the store. */
const CHANGE = `mkdir /work && cd /work && head -c ${FILES * FILE_BYTES} /dev/urandom | split -b ${FILE_BYTES}`;
const CHECKSUM = 'cat /work/* | sha256sum';

export interface ForkSizes {
  readonly children: number;
  readonly rounds: number;
}

async function timed<T>(samplesMs: number[], work: () => Promise<T>): Promise<T> {
  const startMs = performance.now();
  const made = await work();
  samplesMs.push(performance.now() - startMs);
  return made;
}

const stopAll = (boxes: readonly Sandbox[]): Promise<unknown> => Promise.all(boxes.map((box) => box.stop()));
const median = (samplesMs: readonly number[]): number => latencyOf(samplesMs.slice(WARM_UPS)).p50Ms;

export async function measureFork(
  node: TemporaryNode,
  { children, rounds }: ForkSizes = { children: 16, rounds: 15 },
): Promise<Report> {
  const client = await node.renew({});
  const changed = async (): Promise<Sandbox> => {
    const box = await client.sandbox();
    outputOf(await box.exec(CHANGE));
    return box;
  };
  const [plainMs, forkMs, snapshotMs]: [number[], number[], number[]] = [[], [], []];
  let intact = 0;
  // The two take turns, so that a change in the machine's load meets both.
  for (let round = 0; round < WARM_UPS + rounds; round++) {
    const plain = (): Promise<Sandbox[]> =>
      Promise.all(Array.from({ length: children }, () => client.sandbox()));
    await stopAll(await timed(plainMs, plain));

    const parent = await changed();
    const group = await timed(forkMs, () => parent.fork(children));
    const checksum = outputOf(await parent.exec(CHECKSUM));
    for (const child of round < WARM_UPS ? [] : group) {
      if (outputOf(await child.exec(CHECKSUM)) === checksum) intact++;
    }
    await stopAll([parent, ...group]);

    const other = await changed();
    await timed(snapshotMs, () => other.snapshot());
    await other.stop();
  }
  return {
    plain: figure(`${children} plain creations at once, median`, median(plainMs), 'ms'),
    fork: figure(`fork(${children}) with 10 MB of changes, median`, median(forkMs), 'ms'),
    ratio: figure('  times as long', median(forkMs) / median(plainMs), '', ['at most', 2]),
    snapshot: figure('a snapshot of such changes alone, median', median(snapshotMs), 'ms'),
    intact: figure("children with their parent's files", intact, '', ['exactly', children * rounds]),
  };
}
