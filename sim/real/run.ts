// One run of chaos on real processes, from an empty folder to the verdict.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Evidence, Inflicted } from './evidence.js';
import { GRACE_MS, type Installation } from './machines.js';
import { reportOn, type Report } from './report.js';
import { playRound, randomRound, TOUR } from './rounds.js';
import { Stage, Stall } from './stage.js';

export interface ChaosOptions extends Installation {
  /** Decides the faults and the rollouts, but not how they interleave. */
  readonly seed: number;
  /** Random rounds are begun for this long. Null plays the fixed tour instead. */
  readonly durationMs: number | null;
  /** Ends the run, which cleans up and rejects with the reason. */
  readonly signal: AbortSignal;
  readonly say: (message: string) => void;
}

export interface Verdict extends Report {
  readonly seed: number;
  readonly elapsedMs: number;
  /** Holds the logs, the evidence and NATS's store. Kept only after a violation. */
  readonly folder: string | null;
}

function readCounters(folder: string): Evidence['counters'] {
  const linesOf = (id: string): string[] =>
    readFileSync(join(folder, id), 'utf8').split('\n').filter(Boolean);
  return Object.fromEntries(readdirSync(folder).map((id) => [id, linesOf(id)]));
}

async function playRounds(stage: Stage, options: ChaosOptions, faults: Inflicted[]): Promise<void> {
  const { seed, durationMs, say } = options;
  const startMs = performance.now();
  const onStruck = (kind: string, victim: string): void => {
    const seconds = ((performance.now() - startMs) / 1000).toFixed(1).padStart(6);
    say(`${seconds} s  ${kind.padEnd(14)} ${victim.padEnd(12)} after ${stage.workers.answered.size} steps`);
  };
  for (let number = 0; performance.now() - startMs < (durationMs ?? Infinity); number++) {
    const round = durationMs === null ? TOUR[number] : randomRound(seed, number);
    if (!round) return;
    await playRound(stage, round, { seed, number, onStruck, onUndone: (fault) => faults.push(fault) });
  }
}

async function gather(stage: Stage, options: ChaosOptions): Promise<Evidence> {
  const { site, network, machines, workers, witness, crashes } = stage;
  const faults: Inflicted[] = [];
  const stalls: string[] = [];
  const leaks: string[] = [];
  /** What was seen up to a stall is still judged. */
  const unlessStalled = (work: Promise<unknown>): Promise<unknown> =>
    work.catch((error: unknown) => {
      if (!(error instanceof Stall)) throw error;
      stalls.push(error.message);
    });

  const play = async (): Promise<void> => {
    await stage.open();
    await playRounds(stage, options, faults);
    options.say('The faults are over. Waiting for the rollouts to settle.');
    workers.finish();
    await stage.until('the workers finish', () => !workers.running);
    // The nodes must clear up by themselves: `rollbox down` would hide it if they did not.
    await stage.until('the nodes hold no sandbox', async () => {
      leaks.splice(0, Infinity, ...(await machines.copies()));
      return leaks.length === 0;
    });
  };
  await unlessStalled(play());
  // The journals are read last, so that they hold all that the workers and the counters know of.
  await workers.killAll();
  const counters = readCounters(site.counters);
  witness.askForJournals();
  await unlessStalled(stage.until('the journals are read', () => witness.journals));
  if (stalls.length === 0) leaks.push(...(await machines.shutDown()));
  await stage.killAll();
  if (stalls.length === 0) leaks.push(...(await network.lodgers()));

  const { trajectories = null, journalFlaws = [] } = witness.journals ?? {};
  const seen = { told: workers.told, counters, trajectories, journalFlaws, nodeEntries: witness.nodeEntries };
  return { graceMs: GRACE_MS, faults, ...seen, crashes, stalls, leaks };
}

/** Needs root. Leaves no process, namespace, mount, loop device or cgroup, however it ends. */
export async function runChaos(options: ChaosOptions): Promise<Verdict> {
  const { seed, signal, say } = options;
  const startMs = performance.now();
  const stage = new Stage(options, seed, signal);
  const { folder } = stage.site;
  let keep = true;
  try {
    say(`Starting three NATS servers, three nodes and three workers in ${folder}.`);
    const evidence = await gather(stage, options);
    const report = reportOn(evidence);
    keep = report.violations.length > 0;
    if (keep) writeFileSync(join(folder, 'evidence.json'), JSON.stringify(evidence));
    return {
      seed,
      elapsedMs: Math.round(performance.now() - startMs),
      ...report,
      folder: keep ? folder : null,
    };
  } finally {
    await stage.close();
    if (!keep || signal.aborted) rmSync(folder, { recursive: true, force: true });
  }
}
