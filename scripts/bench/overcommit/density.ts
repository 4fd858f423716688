// Thousands of idle containers on one node.
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { serverPid } from '../../../journal/server/index.js';
import type { Client, Sandbox } from '../../../sdk/index.js';
import { homePaths } from '../../node/home-files.js';
import { daemonPid } from '../../node/lock.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { latencyOf, oneByOne, sustained } from '../samples.js';
import { figure, percentiles, type Report } from './figures.js';
import { cpuMs, requireRoom, residentMb, steadyAvailableMb } from './gauges.js';

export const CROWD = { job: 'crowd' };
/** Creations that are timed at each end. */
const TIMED_MAX = 100;
/** The target for memory holds up to this many. Each container makes every other's cgroup larger. */
const SMALL_CROWD = 3200;
const AT_ONCE = 8 * availableParallelism();

export interface Crowd {
  readonly boxes: readonly Sandbox[];
  readonly firstMs: number;
  readonly lastMs: number;
  /** Host memory that was available before the first, with the empty node's own processes counted as free. */
  readonly baselineMb: number;
}

/** The daemon looks at a sandbox's memory counters 2 s after each command. That is the command's cost, not idleness. */
const QUIET_MS = 5000;

function processes({ home }: TemporaryNode): { daemon: number; server: number } {
  const [daemon, server] = [daemonPid(home), serverPid(homePaths(home).server)];
  if (!daemon || !server) throw new Error('The node has died.');
  return { daemon, server };
}

function create(client: Client): Promise<Sandbox> {
  return client.sandbox({ cpus: 4, memoryMb: 4096, labels: CROWD });
}

/** How many run a command and give its own answer. */
export async function countAnswers(boxes: readonly Sandbox[]): Promise<number> {
  const answers = await pLimit(AT_ONCE).map(boxes, async (box) => {
    const result = await box.exec(['echo', box.id]).catch(() => null);
    return result?.stdout === `${box.id}\n`;
  });
  return answers.filter(Boolean).length;
}

/** Renews the node and fills it. The first and the last creations go one by one, and are timed. */
export async function gatherCrowd(node: TemporaryNode, count: number, room = count): Promise<Crowd> {
  requireRoom(node.folder, { memoryMb: 2 * room + 1024 });
  const client = await node.renew({ sandboxesMax: room + 100 });
  const { daemon, server } = processes(node);
  const baselineMb = (await steadyAvailableMb()) + residentMb(daemon) + residentMb(server);
  const timed = Math.min(TIMED_MAX, Math.floor(count / 2));
  // A cold daemon would flatter the ratio.
  await oneByOne(
    Math.ceil(timed / 5),
    () => create(client),
    (box) => box.stop(),
  );

  const boxes: Sandbox[] = [];
  const add = async (): Promise<number> => {
    const startMs = performance.now();
    boxes.push(await create(client));
    return performance.now() - startMs;
  };
  const addMany = (length: number, atOnce: number): Promise<number[]> =>
    pLimit(atOnce).map(Array.from({ length }), add);
  const firstMs = latencyOf(await addMany(timed, 1)).p50Ms;
  await addMany(count - 2 * timed, AT_ONCE);
  const lastMs = latencyOf(await addMany(timed, 1)).p50Ms;
  return { boxes, firstMs, lastMs, baselineMb };
}

/** Fills a fresh node to `SMALL_CROWD` and then to `count`. All have run a command when memory is measured. */
export async function measureCapacity(node: TemporaryNode, count: number): Promise<Report> {
  const { boxes: first, baselineMb } = await gatherCrowd(node, Math.min(count, SMALL_CROWD), count);
  const eachMb = async (alive: number): Promise<number> => {
    await sleep(QUIET_MS);
    return (baselineMb - (await steadyAvailableMb())) / alive;
  };
  await countAnswers(first);
  const firstMb = await eachMb(first.length);
  const boxes = [...first];
  const more = await sustained(count - first.length, AT_ONCE, async () =>
    boxes.push(await create(node.client)),
  );
  const answers = await countAnswers(boxes);
  return {
    answers: figure('idle containers that answer', answers, '', ['exactly', count]),
    memoryEach: figure(`host memory each, with ${first.length} alive`, firstMb, 'MiB', ['at most', 1]),
    ...(more.count > 0 && {
      memoryEachFull: figure(`with ${count} alive`, await eachMb(count), 'MiB'),
      rate: figure(`creations past ${first.length}, ${AT_ONCE} at once`, more.perSecond, 'a second'),
      ...percentiles('create', more),
    }),
  };
}

export async function measureDensity(node: TemporaryNode, crowd: Crowd, idleMs: number): Promise<Report> {
  const { boxes, firstMs, lastMs, baselineMb } = crowd;
  const answers = await countAnswers(boxes);
  const { daemon } = processes(node);
  await sleep(QUIET_MS);
  const [startMs, startCpuMs] = [performance.now(), cpuMs(daemon)];
  await sleep(idleMs);
  const idleShare = (cpuMs(daemon) - startCpuMs) / (performance.now() - startMs);
  const eachMb = (baselineMb - (await steadyAvailableMb())) / boxes.length;
  return {
    answers: figure('containers of 4 cores and 4 GiB that answer', answers, '', ['exactly', boxes.length]),
    memoryEach: figure(
      'host memory each, with daemon and NATS',
      eachMb,
      'MiB',
      boxes.length <= SMALL_CROWD ? ['at most', 1] : null,
    ),
    daemonMemory: figure('resident memory of the daemon', residentMb(daemon), 'MiB'),
    idleCpu: figure('share of a core that the idle daemon uses', 100 * idleShare, '%', ['under', 5]),
    createFirst: figure('median creation at the start', firstMs, 'ms'),
    createLast: figure('median creation at the end', lastMs, 'ms'),
    createRatio: figure('the end against the start', lastMs / firstMs, 'x', ['at most', 2]),
  };
}
