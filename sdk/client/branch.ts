// `client.branch`: a new sandbox in which recorded steps are run again. docs/rerun.md has the rules.
import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure, hasCode, type RollboxError } from '../../actors/protocol/errors.js';
import type { Origin } from '../../actors/protocol/events.js';
import * as field from '../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Request } from '../../actors/protocol/operations.js';
import { ifExists, sandboxOptions, type IfExists } from '../../actors/protocol/options.js';
import { differences as changedFields, diverged } from '../../actors/sandbox/difference.js';
import { abandonable } from './abort.js';
import { checkFunction, takeSignal } from './arguments.js';
import type { StepDifference } from './branch-compare.js';
import { creationOf, requireSecrets, restoredOptions, type HistorySource } from './branch-origin.js';
import { eventsUpTo, planOf, type Move } from './branch-plan.js';
import { KEY_PREFIX, Rerun } from './branch-run.js';
import { Channel, Offer } from './channel.js';
import type { Transfers } from './files.js';
import type { Link } from './link.js';
import { untilOpen } from './opener.js';
import { remember } from './remember.js';
import { Sandbox, type Opening } from './sandbox.js';
import type { Secrets, WaitOptions } from './types.js';

/** The last step of branching. It holds the report, so a whole branch resumes without its original. */
const REPORT_KEY = `${KEY_PREFIX}done`;

export interface BranchOptions extends WaitOptions {
  /** The last step to run again, by its number. 0 is none. Default: the whole history. */
  readonly at?: number | null;
  /** Of the original. Default: the latest. */
  readonly attempt?: number | null;
  /** The branch's. The same name is the same branch. Default: a fresh one. */
  readonly name?: string | null;
  readonly ifExists?: IfExists | null;
  readonly labels?: field.Labels | null;
  /** Lays `labels` over the original's, so that the branch counts in its job. */
  readonly copyLabels?: boolean | null;
  /** All that the original had, and any more. */
  readonly secrets?: Secrets | null;
  /** When a step ends otherwise than it did. Default: 'fail', which stops the branch and throws `diverged`. */
  readonly ifDifferent?: 'fail' | 'continue' | null;
  /** Other output is a difference too. */
  readonly exact?: boolean | null;
  /** The longest of the recorded pauses between steps that is kept. */
  readonly gapMaxMs?: number | null;
  /** In place of the original's. */
  readonly idleTimeoutMs?: number | null;
  readonly lifetimeMs?: number | null;
  /** Where the history is read. Default: this client's cluster. */
  readonly source?: HistorySource | null;
  /** Awaited before each recorded step is sent. Steps that it takes need keys. */
  readonly beforeStep?: ((step: number, box: Sandbox) => unknown) | null;
}

const settingsSchema = sandboxOptions.pick({ idleTimeoutMs: true, lifetimeMs: true }).extend({
  at: field.count.nullish(),
  attempt: field.count.min(1).nullish(),
  name: field.name.nullish(),
  ifExists: ifExists.nullish(),
  labels: field.labels.nullish(),
  copyLabels: z.boolean().nullish(),
  secrets: field.secrets.nullish(),
  ifDifferent: z.enum(['fail', 'continue']).nullish(),
  exact: z.boolean().nullish(),
  gapMaxMs: z.number().min(0).nullish(),
});

interface Report {
  readonly differences: readonly StepDifference[];
  readonly notes: readonly string[];
}

export class Branch extends Sandbox {
  readonly origin: Origin;
  /** Steps that ended otherwise the second time. Empty unless `ifDifferent` is 'continue'. */
  readonly differences: readonly StepDifference[];
  /** What may make it unlike its original, in words. */
  readonly notes: readonly string[];

  /** @internal */
  constructor(link: Link, transfers: Transfers | null, opening: Opening, { differences, notes }: Report) {
    super(link, transfers, opening);
    this.origin = opening.sandbox.origin as Origin;
    this.differences = differences;
    this.notes = notes;
  }
}

interface Ports {
  readonly link: Link;
  readonly transfers: Transfers | null;
  readonly cluster: HistorySource;
}

interface Call extends z.infer<typeof settingsSchema> {
  readonly link: Link;
  readonly original: string;
  readonly source: HistorySource;
  readonly signal: AbortSignal | null;
}

function endedOtherwise(original: string, difference: StepDifference): RollboxError {
  const { step, field, recorded, now } = difference;
  const message = [
    `diverged: step ${step} of ${JSON.stringify(original)} ended otherwise when it was run again.`,
    `  ${field}   recorded  ${recorded}`,
    `  ${' '.repeat(field.length)}   now       ${now}`,
    "Branch before that step, or pass ifDifferent: 'continue' with another name or ifExists: 'restart'.",
  ].join('\n');
  return failure('diverged', message, { details: { step, difference } });
}

/** The branch that this call resumes, if it does. */
async function earlierBranch({ link, name, ifExists, signal }: Call): Promise<SandboxInfo | null> {
  if (name == null || (ifExists ?? 'resume') !== 'resume') return null;
  try {
    const { sandbox } = await link.ask('find', { name }, { signal });
    return sandbox.status === 'restarted' ? null : sandbox;
  } catch (error) {
    if (hasCode(error, 'not-found')) return null;
    throw error;
  }
}

async function isWhole(link: Link, sandbox: SandboxInfo): Promise<boolean> {
  if (!sandbox.origin || sandbox.stepCount <= sandbox.origin.step) return false;
  const channel = new Channel(link, sandbox, null);
  try {
    const lookUp = new Offer(channel, { action: { kind: 'remember' } }, { key: REPORT_KEY }, 0);
    return (await channel.send(lookUp)).status !== 'absent';
  } catch (error) {
    // An ended sandbox refuses a key that it does not have, with the error that ended it.
    if (sandbox.error && hasCode(error, sandbox.error.code as 'stopped')) return false;
    throw error;
  }
}

interface Preparation {
  readonly moves: readonly Move[];
  readonly notes: readonly string[];
  readonly request: Pick<Request<'open'>, 'id' | 'options' | 'origin' | 'labels'>;
}

/** Of a whole branch. Its id keeps one that has just been deleted from being made anew, without its steps. */
function resumption({ at, attempt, labels }: Call, { name, id, origin }: SandboxInfo): Preparation {
  const now = { ...origin, step: at ?? origin?.step, attempt: attempt ?? origin?.attempt };
  const changed = changedFields({ origin }, { origin: now });
  if (changed.length === 0) return { moves: [], notes: [], request: { id, labels } };
  const advice = "Give the same options, or pass ifExists: 'restart' to begin again.";
  throw diverged(`the set-up of ${JSON.stringify(name)}`, changed, advice);
}

/** All that can refuse a history, before anything is made. `earlier` keeps a resumed branch to the same steps. */
async function prepare(call: Call, earlier: Origin | null): Promise<Preparation> {
  const { link, original, source, signal } = call;
  const trajectory = await source.trajectory(original, { attempt: call.attempt ?? earlier?.attempt });
  const { sandbox } = trajectory;
  const stepCount = trajectory.events.filter(({ type }) => type === 'step-accepted').length;
  const at = call.at ?? earlier?.step ?? stepCount;
  if (at > stepCount)
    throw failure('invalid', `There is no step ${at}: ${JSON.stringify(original)} has ${stepCount}.`);
  const extent = { at, toTheEnd: call.at == null && at === stepCount, gapMaxMs: call.gapMaxMs };
  const moves = planOf(trajectory, extent);
  const events = eventsUpTo(trajectory, extent);
  const notes = await requireSecrets(source, sandbox, events, call.secrets ?? {});
  const later = events.find((event) => event.type === 'step-accepted' && event.number > at);
  if (later) notes.push(`Step ${at + 1} began before step ${at} ended, and was not run.`);
  const ports = events.flatMap((event) => (event.type === 'port-opened' ? [event.port] : []));
  if (ports.length > 0)
    notes.push(`What callers sent to port ${ports.join(', ')} was not recorded, so it was not sent again.`);
  const recorded = await restoredOptions(link, creationOf(trajectory), signal);
  const { idleTimeoutMs, lifetimeMs } = call;
  const options = { ...recorded, ...(idleTimeoutMs && { idleTimeoutMs }), ...(lifetimeMs && { lifetimeMs }) };
  const origin = { name: original, id: sandbox.id, attempt: sandbox.attempt, step: at };
  const labels = { ...(call.copyLabels ? sandbox.labels : {}), ...call.labels };
  return { moves, notes, request: { options, origin, labels } };
}

async function open(call: Call, request: Preparation['request']): Promise<Opening> {
  const { link, ifExists, secrets = null } = call;
  const name = call.name ?? `sandbox-${link.random.id()}`;
  const token = link.random.id();
  const named = call.name != null;
  call.signal?.throwIfAborted();
  // Nobody else can stop an unnamed one, so its creation is seen through.
  const fields = { name, token, caller: link.caller, ifExists, secrets, ...request };
  const { sandbox, resumed } = await untilOpen(link, fields, named ? call.signal : null);
  return { sandbox, token, resumed, named, secrets };
}

async function rerun(
  call: Call,
  channel: Channel,
  { origin, stepCount }: SandboxInfo,
  moves: readonly Move[],
  beforeStep: (step: number) => unknown,
): Promise<StepDifference[]> {
  const { signal, source } = call;
  const bytes = (payload: field.Payload) => source.bytes(origin as Origin, payload);
  const run = new Rerun({
    channel,
    bytes,
    exact: call.exact ?? false,
    stepsDone: stepCount,
    signal,
    beforeStep,
  });
  const differences: StepDifference[] = [];
  for await (const difference of run.differences(moves)) {
    if (call.ifDifferent !== 'continue') throw endedOtherwise(call.original, difference);
    differences.push(difference);
  }
  return differences;
}

async function make(
  { link, transfers }: Ports,
  call: Call,
  beforeStep: BranchOptions['beforeStep'],
): Promise<Branch> {
  const earlier = await earlierBranch(call);
  const known = earlier?.origin?.name === call.original ? earlier.origin : null;
  const whole = earlier && known && (await isWhole(link, earlier));
  const { moves, notes, request } = whole ? resumption(call, earlier) : await prepare(call, known);
  const opening = await open(call, request);
  const box = new Sandbox(link, transfers, opening);
  const channel = new Channel(link, opening.sandbox, opening.token);
  try {
    const running = rerun(call, channel, opening.sandbox, moves, (step) => beforeStep?.(step, box));
    const differences = await abandonable(running, call.signal);
    const options = { signal: call.signal };
    const report = (await remember(
      channel,
      new Set(),
      REPORT_KEY,
      () => ({ differences, notes }),
      options,
    )) as Report;
    const [first] = report.differences;
    if (first && call.ifDifferent !== 'continue') throw endedOtherwise(call.original, first);
    return new Branch(link, transfers, opening, report);
  } catch (error) {
    // A named one is otherwise left for the next worker. If stopping fails, the idle time-out ends it.
    if (!opening.named || (moves.length > 0 && hasCode(error, 'diverged'))) await box.stop().catch(() => {});
    throw error;
  }
}

export async function branch(
  ports: Ports,
  original: string,
  options: BranchOptions | undefined,
): Promise<Branch> {
  const [signal, { source, beforeStep, ...rest }] = takeSignal(options, 'branch');
  check(field.name, original, 'name of the original');
  const settings = check(settingsSchema, rest, 'options of branch');
  if (beforeStep != null) checkFunction(beforeStep, 'beforeStep of branch');
  if (source != null && (typeof source.trajectory !== 'function' || typeof source.bytes !== 'function'))
    throw failure('invalid', 'Invalid source of branch: expected an object with trajectory() and bytes().');
  if (settings.name === original)
    throw failure('invalid', "A branch needs a name of its own, not its original's.");
  const call = { ...settings, link: ports.link, original, source: source ?? ports.cluster, signal };
  return abandonable(make(ports, call, beforeStep), signal);
}
