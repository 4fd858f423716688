// Holds the evidence of a run against the promises. Pure, so that doctored evidence can show each check failing.
import { SUCCESS, type Evidence, type Refusal, type Told, type Trajectory } from './evidence.js';
import { takeoversOf, type Takeover } from './takeovers.js';

export const CHECKS = [
  'ran-twice',
  'ran-unrecorded',
  'step-lost',
  'step-changed',
  'false-result',
  'wrong-error',
  'worker-not-fenced',
  'unexplained-end',
  'early-takeover',
  'journal-flawed',
  'unsettled',
  'crashed',
  'leaked',
] as const;

export interface Violation {
  readonly check: (typeof CHECKS)[number];
  readonly detail: string;
}

type Findings = Generator<[check: Violation['check'], detail: string]>;

/** What a step may end with on a machine that is short of memory or of cores. */
const OVERCOMMIT_CODES = ['host-memory', 'stalled'];

const isOvercommit = ({ code, blame }: Refusal): boolean =>
  OVERCOMMIT_CODES.includes(code) && blame === 'platform';
const shown = ({ code, blame, message }: Refusal): string => `${code} (blame ${blame}): ${message}`;

function* judgeCounter(sandbox: string, lines: readonly string[], trajectory?: Trajectory): Findings {
  const seen = new Set<string>();
  for (const line of lines) {
    const [id = ''] = line.split(' ');
    const where = `step ${id} of ${trajectory?.rollout ?? `sandbox ${sandbox}`}`;
    if (seen.has(id)) yield ['ran-twice', `${where} is in its sandbox's counter twice`];
    else if (!trajectory?.steps.some((step) => step.id === id)) {
      yield ['ran-unrecorded', `${where} ran, and no journal has accepted it`];
    }
    seen.add(id);
  }
}

function* judgeSteps({ rollout, steps }: Trajectory, lines: readonly string[]): Findings {
  for (const { id, counted, caller, holder, answer, error } of steps) {
    const where = `step ${id} of ${rollout}`;
    if (caller !== holder) {
      yield ['worker-not-fenced', `${where} was accepted from ${caller} after ${holder} had taken over`];
    }
    if (error && !isOvercommit(error)) yield ['wrong-error', `${where} is recorded as ${shown(error)}`];
    // Every command of the workload succeeds, so any other result is the platform's doing.
    if (counted && answer !== null && !lines.some((line) => answer.startsWith(`${SUCCESS} [${line}] `))) {
      yield ['false-result', `${where} is recorded as "${answer}", which no run in its sandbox gave`];
    }
  }
}

function* judgeEnd(trajectory: Trajectory, { faults }: Evidence, takeovers: readonly Takeover[]): Findings {
  const { rollout, node, createdAtMs, end } = trajectory;
  if (!end) return yield ['unsettled', `${rollout} is still live on ${node}`];
  if (end.reason === 'stopped') return;
  if (end.reason === 'lost' && end.error.blame !== 'platform') {
    yield ['wrong-error', `the loss of ${rollout} is recorded as ${shown(end.error)}`];
  }
  const died = faults.some(
    ({ kind, victim, begunAtMs, toMs }) =>
      kind === 'machine-dies' && victim === node && createdAtMs <= toMs && begunAtMs <= end.atMs,
  );
  const takenOver = takeovers.some(
    (takeover) => takeover.node === node && takeover.fromMs <= end.atMs && end.atMs <= takeover.toMs,
  );
  if (end.reason === 'lost' && (died || takenOver)) return;
  yield ['unexplained-end', `no fault of ${node} explains why ${rollout} is ${shown(end.error)}`];
}

function* judgeAnswer(told: Told & { type: 'answer' }, trajectory?: Trajectory): Findings {
  const recorded = trajectory?.steps.find(({ id }) => id === told.step)?.answer ?? null;
  const what = `${told.worker} got "${told.answer}" for step ${told.step} of ${told.rollout}`;
  if (recorded === null) yield ['step-lost', `${what}, and the journal has no result`];
  else if (recorded !== told.answer) yield ['step-changed', `${what}, and the journal has "${recorded}"`];
}

function isTrue({ worker, step: id, error }: Told & { type: 'error' }, trajectory: Trajectory): boolean {
  const step = trajectory.steps.find((recorded) => recorded.id === id);
  if (error.code === 'superseded') {
    const { holders } = trajectory;
    return holders.includes(worker) && holders.indexOf(worker) < holders.length - 1;
  }
  if (isOvercommit(error)) return step?.error?.code === error.code;
  if (error.blame !== 'platform' || trajectory.end?.reason !== 'lost') return false;
  // `lost` says that the step never began, and `outcome-unknown` that no result is on record.
  if (error.code === 'lost') return !step;
  return error.code === 'outcome-unknown' && (step?.answer ?? null) === null;
}

function* judgeJournals(evidence: Evidence, trajectories: readonly Trajectory[]): Findings {
  const takeovers = takeoversOf(evidence);
  const bySandbox = new Map(trajectories.map((trajectory) => [trajectory.sandbox, trajectory]));
  for (const [sandbox, lines] of Object.entries(evidence.counters)) {
    yield* judgeCounter(sandbox, lines, bySandbox.get(sandbox));
  }
  for (const trajectory of trajectories) {
    yield* judgeSteps(trajectory, evidence.counters[trajectory.sandbox] ?? []);
    yield* judgeEnd(trajectory, evidence, takeovers);
  }
  for (const told of evidence.told) {
    if (told.type === 'answer') yield* judgeAnswer(told, bySandbox.get(told.sandbox));
    if (told.type !== 'error') continue;
    const meant = trajectories.filter(({ sandbox, rollout }) =>
      told.sandbox === null ? rollout === told.rollout : sandbox === told.sandbox,
    );
    if (meant.some((trajectory) => isTrue(told, trajectory))) continue;
    const where = `${told.step === null ? '' : `step ${told.step} of `}${told.rollout}`;
    yield [
      'wrong-error',
      `the journal does not bear out what ${told.worker} got for ${where}: ${shown(told.error)}`,
    ];
  }
}

function* findings(evidence: Evidence): Findings {
  if (evidence.trajectories) yield* judgeJournals(evidence, evidence.trajectories);
  else yield ['unsettled', 'the journals could not be read, so no step was judged'];

  for (const { node, silentMs, justified } of takeoversOf(evidence)) {
    if (justified) continue;
    const silence = `${silentMs} ms of silence outside any outage of NATS`;
    yield [
      'early-takeover',
      `${node} was fenced after ${silence}, and the grace time is ${evidence.graceMs} ms`,
    ];
  }
  const open = new Set(evidence.told.map(({ rollout }) => rollout));
  for (const { type, rollout } of evidence.told) if (type === 'settled') open.delete(rollout);
  for (const rollout of open) yield ['unsettled', `no worker saw ${rollout} to an end`];
  for (const stall of evidence.stalls) yield ['unsettled', stall];
  for (const flaw of evidence.journalFlaws) yield ['journal-flawed', flaw];
  for (const crash of evidence.crashes) yield ['crashed', crash];
  for (const leak of evidence.leaks) yield ['leaked', leak];
}

export function judge(evidence: Evidence): Violation[] {
  return [...findings(evidence)].map(([check, detail]) => ({ check, detail }));
}
