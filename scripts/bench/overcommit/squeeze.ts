// The same rollouts with room to spare, and on a node with a third of the memory that they hold.
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { RollboxError, type Client, type CommandResult, type Sandbox } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from './figures.js';
import { requireRoom } from './gauges.js';
import { askHolder, startHolder } from './holder.js';

const OVERCOMMIT = 3;
/** The model's time for a turn, which differs between rollouts. */
const THINK_MS_MAX = 2000;

export interface SqueezeSizes {
  readonly squeezeMemory: number;
  readonly squeezeRollouts: number;
  readonly squeezeTurns: number;
}

/** What a trainer would score. A platform error is a result too, and one that differs. */
type Result = Pick<CommandResult, 'outcome' | 'exitCode' | 'stdout' | 'stderr'> | { readonly error: string };

function resultOf(step: Promise<CommandResult>): Promise<Result> {
  return step.then(
    ({ outcome, exitCode, stdout, stderr }) => ({ outcome, exitCode, stdout, stderr }),
    (error: unknown) => (error instanceof RollboxError ? { error: error.code } : Promise.reject(error)),
  );
}

export interface Rollouts {
  readonly count: number;
  /** What each holds. */
  readonly sizeMb: number;
  readonly turns: number;
}

export interface Played {
  /** For each rollout, its steps' results. */
  readonly results: readonly (readonly Result[])[];
  /** Resident and paged out, when all had filled their memory. */
  readonly heldMb: number;
  readonly durationMs: number;
}

/** Every rollout at once. All fill their memory, and hold it until the sandboxes are stopped. */
export async function playRollouts(
  client: Client,
  job: string,
  { count, sizeMb, turns }: Rollouts,
): Promise<Played> {
  const startMs = performance.now();
  const started = await Promise.all(
    Array.from({ length: count }, async (_, seed): Promise<[Sandbox, Result[]]> => {
      const box = await client.sandbox({
        name: `${job}/${seed}`,
        labels: { job },
        memoryMb: 2 * sizeMb + 64,
      });
      return [box, [await resultOf(startHolder(box, sizeMb, seed))]];
    }),
  );
  const { used } = await client.usage((await client.status()).node, { limit: 0 });
  const results = await Promise.all(
    started.map(async ([box, steps], index) => {
      for (let turn = 1; turn <= turns; turn++) {
        await sleep((THINK_MS_MAX * (index + 1)) / count);
        steps.push(await resultOf(askHolder(box, turn)));
      }
      return steps;
    }),
  );
  return { results, heldMb: used.memoryMb + used.swapMb, durationMs: performance.now() - startMs };
}

export async function measureSqueeze(node: TemporaryNode, sizes: SqueezeSizes): Promise<Report> {
  const { squeezeMemory: memoryMb, squeezeRollouts: count, squeezeTurns: turns } = sizes;
  const sizeMb = Math.ceil((OVERCOMMIT * memoryMb) / count);
  const rollouts = { count, sizeMb, turns };
  const roomyMb = count * (sizeMb + 16) + 1024;
  requireRoom(node.folder, { memoryMb: roomyMb + 512, diskMb: roomyMb });
  const roomy = await playRollouts(await node.renew({ memoryHeadroomMb: 256 }), 'roomy', rollouts);
  const failed = roomy.results.flat().find((result) => !('exitCode' in result) || result.exitCode !== 0);
  if (failed) throw new Error(`A rollout failed with room to spare: ${JSON.stringify(failed)}`);

  const client = await node.renew({ memoryMb, swapMb: roomyMb });
  const tight = await playRollouts(client, 'tight', rollouts);
  const { tally } = await client.usage((await client.status()).node, { limit: 0 });
  const same = tight.results.filter((results, at) => isDeepStrictEqual(results, roomy.results[at]));
  return {
    held: figure(`memory held at once on a node of ${memoryMb} MiB`, tight.heldMb, 'MiB', [
      'at least',
      OVERCOMMIT * memoryMb,
    ]),
    same: figure('rollouts with the results of the roomy run', same.length, '', ['exactly', count]),
    evicted: figure('evictions', tally.endings.evicted ?? 0, '', ['exactly', 0]),
    reclaims: figure('reclaims', tally.events.reclaimed ?? 0),
    pagedOut: figure('paged out by them', tally.reclaimedMb.memory, 'MiB'),
    holds: figure('steps held back', tally.events.held ?? 0),
    roomy: figure('the roomy run', roomy.durationMs / 1000, 's'),
    tight: figure('the squeezed run', tight.durationMs / 1000, 's'),
  };
}
