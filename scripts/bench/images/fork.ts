// A group is forked from a sandbox with fresh changes, beside a group that is created from the plain image.
import type { Client, Sandbox } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { outputOf } from '../overcommit/holder.js';
import { latencyOf } from '../samples.js';
import { heldFolder, heldNode, newOrigin, nodeOnRemoteStore, type LinkSizes } from './remote.js';

const WARM_UPS = 1;
const FILES = 200;
const FILE_BYTES = 50_000;
/** Random, so that no round finds its layer in the store. */
const CHANGE = `mkdir /work && cd /work && head -c ${FILES * FILE_BYTES} /dev/urandom | split -b ${FILE_BYTES}`;
const CHECKSUM = 'cat /work/* | cksum';

export interface ForkSizes extends LinkSizes {
  readonly forkChildren: number;
  readonly forkRounds: number;
}

async function timed<T>(samplesMs: number[], work: () => Promise<T>): Promise<T> {
  const startMs = performance.now();
  const made = await work();
  samplesMs.push(performance.now() - startMs);
  return made;
}

const stopAll = (boxes: readonly Sandbox[]): Promise<unknown> => Promise.all(boxes.map((box) => box.stop()));
const median = (samplesMs: readonly number[]): number => latencyOf(samplesMs.slice(WARM_UPS)).p50Ms;

async function measureOn(client: Client, { forkChildren: children, forkRounds }: ForkSizes) {
  const [plainMs, forkMs, readMs]: [number[], number[], number[]] = [[], [], []];
  const plain = (): Promise<Sandbox[]> =>
    Promise.all(Array.from({ length: children }, () => client.sandbox()));
  const checksumOf = async (box: Sandbox): Promise<string> => outputOf(await box.exec(CHECKSUM));
  let intact = 0;
  // The two take turns, so that a change in the machine's load meets both.
  for (let round = 0; round < WARM_UPS + forkRounds; round++) {
    await stopAll(await timed(plainMs, plain));

    const parent = await client.sandbox();
    outputOf(await parent.exec(CHANGE));
    const group = await timed(forkMs, () => parent.fork(children));
    const checksums = await timed(readMs, () => Promise.all(group.map(checksumOf)));
    const expected = await checksumOf(parent);
    if (round >= WARM_UPS) intact += checksums.filter((checksum) => checksum === expected).length;
    await stopAll([parent, ...group]);
  }
  return { plainMs: median(plainMs), forkMs: median(forkMs), readMs: median(readMs), intact };
}

export async function measureFork(node: TemporaryNode, sizes: ForkSizes): Promise<Report> {
  const { forkChildren: children, forkRounds, bandwidth, latency } = sizes;
  // The snapshots must not stay behind in the checkout's store.
  const origin = await newOrigin(node);
  const remote = await nodeOnRemoteStore(node, origin, await heldFolder(node, 'remote'), sizes);
  const shared = await measureOn(remote.client, sizes);
  await remote.stop();
  const local = await measureOn(await (await heldNode(node, origin, node.folder)).up({}), sizes);

  const [forkTitle, readTitle] = [
    `  fork(${children}) with 10 MB of changes`,
    '  then all read those changes',
  ];
  return {
    bandwidth: figure(`bandwidth, with ${latency} ms of latency`, bandwidth, 'MiB/s'),
    plain: figure(`remote store: ${children} plain creations`, shared.plainMs, 'ms'),
    fork: figure(forkTitle, shared.forkMs, 'ms'),
    ratio: figure('  times as long', shared.forkMs / shared.plainMs, 'x', ['at most', 2]),
    read: figure(readTitle, shared.readMs, 'ms'),
    localPlain: figure(`local store: ${children} plain creations`, local.plainMs, 'ms'),
    localFork: figure(forkTitle, local.forkMs, 'ms'),
    localRatio: figure('  times as long', local.forkMs / local.plainMs, 'x', ['at most', 2]),
    localRead: figure(readTitle, local.readMs, 'ms'),
    intact: figure("children with their parent's files", shared.intact + local.intact, '', [
      'exactly',
      2 * children * forkRounds,
    ]),
  };
}
