// E2B's processes are the sandbox's background steps, so the journal is the only table of them.
import { z } from 'zod';
import { hasCode } from '../../../actors/protocol/errors.js';
import type { StepAccepted } from '../../../actors/protocol/events.js';
import { Fault } from './faults.js';
import type { Session } from './session.js';

// A pid is a step's number plus one of these. Both are above any pid of Linux, so that `kill PID` in the sandbox
// cannot hit some other process.
const COMMAND_PIDS = 10_000_000;
const TERMINAL_PIDS = 20_000_000;
const PROCESS_KEY = /^e2b-process\/[^/]+\/(.+)$/s;
export const WATCHER_KEY = 'e2b-watcher/';

export interface ProcessId {
  readonly step: number;
  readonly onTerminal: boolean;
}

export const selector = z
  .object({ pid: z.int().min(0).nullish(), tag: z.string().min(1).nullish() })
  .refine(({ pid, tag }) => (pid == null) !== (tag == null), 'needs either a pid or a tag');
export type Selector = z.infer<typeof selector>;

export const pidOf = ({ step, onTerminal }: ProcessId): number =>
  step + (onTerminal ? TERMINAL_PIDS : COMMAND_PIDS);

export const idOf = ({ number, action }: StepAccepted): ProcessId => ({
  step: number,
  onTerminal: action.kind === 'terminal',
});

/** The step's key carries the tag. */
export const processKey = ({ steps }: Session, tag: string): string =>
  `e2b-process/${steps.link.random.id()}${tag && `/${tag}`}`;

export const tagOf = ({ key }: StepAccepted): string | undefined => PROCESS_KEY.exec(key ?? '')?.[1];

/** All that have not ended, or only that of number `step`. Watchers are among them. */
export async function openSteps({ steps, signal }: Session, step: number | null): Promise<StepAccepted[]> {
  const found: StepAccepted[] = [];
  for (let after: number | null = 0; after !== null;) {
    const page: { steps: readonly StepAccepted[]; next: number | null } = await steps.ask(
      'processes',
      { step, after },
      signal,
    );
    found.push(...page.steps);
    after = page.next;
  }
  return found;
}

export async function runningProcesses(session: Session, step: number | null): Promise<StepAccepted[]> {
  return (await openSteps(session, step)).filter(({ key }) => !key?.startsWith(WATCHER_KEY));
}

function idBehind(pid: number): ProcessId {
  const onTerminal = pid >= TERMINAL_PIDS;
  return { step: Math.max(0, pid - (onTerminal ? TERMINAL_PIDS : COMMAND_PIDS)), onTerminal };
}

async function lookUp(session: Session, { pid, tag }: Selector): Promise<StepAccepted | undefined> {
  const running = await runningProcesses(session, pid == null ? null : idBehind(pid).step);
  return running.find((step) => (pid == null ? tagOf(step) === tag : pidOf(idOf(step)) === pid));
}

const noProcess = ({ pid, tag }: Selector): Fault =>
  new Fault(
    'not_found',
    `No process is running with ${pid == null ? `the tag ${JSON.stringify(tag?.slice(0, 256))}` : `the pid ${pid}`}.`,
  );

export async function findRunning(session: Session, wanted: Selector): Promise<StepAccepted> {
  const step = await lookUp(session, wanted);
  if (step) return step;
  throw noProcess(wanted);
}

/** By its pid, a process is found after its end too. */
export async function findStarted(session: Session, wanted: Selector): Promise<ProcessId> {
  const running = await lookUp(session, wanted);
  if (running) return idOf(running);
  const id = idBehind(wanted.pid ?? 0);
  try {
    const progress = await session.steps.ask('wait', { step: id.step, waitMs: 0 }, session.signal);
    if (progress.status === 'done' && (progress.error || progress.result?.kind === 'command')) return id;
  } catch (error) {
    if (!hasCode(error, 'not-found')) throw error;
  }
  throw noProcess(wanted);
}
