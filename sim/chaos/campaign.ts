import { fork } from 'node:child_process';
import { RARE_PATHS } from '../../actors/ports/world.js';
import { sha256 } from '../../actors/protocol/codec.js';
import type { Violation } from '../judge/verdict.js';
import { FAULT_KINDS } from './plan.js';
import { runSeed, type SeedResult } from './run.js';

/** A shorter campaign cannot be expected to reach everything, so it only reports what it missed. */
export const SEEDS_FOR_COVERAGE = 200;
const FAILURES_KEPT = 20;

export interface CampaignOptions {
  readonly firstSeed: number;
  readonly seeds: number;
  /** Processes to share the seeds between. The result does not depend on it. */
  readonly jobs: number;
  readonly onResult?: (result: SeedResult) => void;
}

export interface CampaignResult {
  readonly ok: boolean;
  readonly firstSeed: number;
  readonly seeds: number;
  /** Of all the seeds' digests, in the order of the seeds. */
  readonly digest: string;
  readonly violations: readonly (Violation & { readonly seed: number })[];
  readonly failedSeeds: readonly number[];
  /** The first few of them in full. */
  readonly failures: readonly SeedResult[];
  /** Rare paths and kinds of fault that no seed reached. */
  readonly unreached: readonly string[];
  /** For each rare path and each kind of fault, the number of seeds that reached it. */
  readonly paths: Readonly<Record<string, number>>;
  readonly faults: Readonly<Record<string, number>>;
  readonly totals: Readonly<Record<'virtualMs' | 'events' | 'sandboxes' | 'steps', number>>;
}

/** Runs seeds in a process of its own, one at a time, until `next` has none left. */
function runInChild(next: () => number | null, take: (result: SeedResult) => void): Promise<void> {
  return new Promise((resolve, reject) => {
    const child = fork(new URL('./campaign-job.js', import.meta.url));
    let seed: number | null = null;
    const ask = (): void => {
      seed = next();
      if (seed === null) child.disconnect();
      else child.send(seed);
    };
    child.on('message', (message: SeedResult | 'ready') => {
      if (message !== 'ready') take(message);
      ask();
    });
    child.on('error', reject).on('exit', (code, signal) => {
      if (code === 0 && seed === null) resolve();
      else reject(new Error(`The process that ran seed ${seed} ended with ${signal ?? code}.`));
    });
  });
}

export async function runCampaign({
  firstSeed,
  seeds,
  jobs,
  onResult,
}: CampaignOptions): Promise<CampaignResult> {
  const digests: string[] = [];
  const violations: (Violation & { seed: number })[] = [];
  let failures: SeedResult[] = [];
  const paths = Object.fromEntries(RARE_PATHS.map((path) => [path, 0]));
  const faults = Object.fromEntries(FAULT_KINDS.map((kind) => [kind, 0]));
  const totals = { virtualMs: 0, events: 0, sandboxes: 0, steps: 0 };
  const bySeed = (one: { seed: number }, other: { seed: number }): number => one.seed - other.seed;

  const take = (result: SeedResult): void => {
    const { seed } = result;
    digests[seed - firstSeed] = result.digest;
    for (const path of Object.keys(result.paths)) paths[path]!++;
    for (const kind of Object.keys(result.faults)) faults[kind]!++;
    for (const total of Object.keys(totals) as (keyof typeof totals)[]) totals[total] += result[total];
    violations.push(...result.violations.map((violation) => ({ seed, ...violation })));
    if (result.violations.length > 0) failures = [...failures, result].sort(bySeed).slice(0, FAILURES_KEPT);
    onResult?.(result);
  };
  let handedOut = 0;
  const next = (): number | null => (handedOut < seeds ? firstSeed + handedOut++ : null);
  if (Math.min(jobs, seeds) > 1) {
    const children = Array.from({ length: Math.min(jobs, seeds) }, () => runInChild(next, take));
    await Promise.all(children).finally(() => (handedOut = seeds));
  } else {
    for (let seed = next(); seed !== null; seed = next()) take(await runSeed(seed));
  }

  const unreached = Object.entries({ ...paths, ...faults }).flatMap(([name, count]) => (count ? [] : [name]));
  violations.sort(bySeed);
  return {
    ok: violations.length === 0 && (unreached.length === 0 || seeds < SEEDS_FOR_COVERAGE),
    firstSeed,
    seeds,
    digest: sha256(digests.join()).slice(0, 32),
    violations,
    failedSeeds: [...new Set(violations.map(({ seed }) => seed))],
    failures,
    unreached,
    paths,
    faults,
    totals,
  };
}
