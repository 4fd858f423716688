import type { ChunkAddress, Stored } from '../../actors/ports/journal.js';
import { isBackground } from '../../actors/protocol/actions.js';
import { decode } from '../../actors/protocol/codec.js';
import { RollboxError } from '../../actors/protocol/errors.js';
import type {
  Created,
  Ended,
  Entry,
  JournalEvent,
  SandboxEvent,
  StepAccepted,
  StepFinished,
} from '../../actors/protocol/events.js';
import { CREDENTIALS_KEY, isCallKey, shardOf, type JournalKey } from '../../actors/protocol/subjects.js';
import { EPOCH_MS } from '../world/process.js';
import type { StoreObserver } from '../world/store.js';
import type { Court } from './court.js';
import { Attempt, labelOf } from './facts.js';
import { endWithRoom } from './room.js';

/** Callers whose names begin so attach, and hold no token. */
export const OPERATOR = 'operator';

/** Checks each entry as it is stored. It folds the events by itself, sharing no code with the actors. */
export class JournalJudge implements StoreObserver {
  private readonly writeIds = new Set<string>();
  private readonly tokens = new Map<JournalKey, Set<string>>();
  private readonly callersByToken = new Map<string, string>();
  /** The sequences of the first and last entries of each attempt. */
  private readonly spans = new Map<Attempt, [number, number]>();

  constructor(private readonly court: Court) {}

  appended({ key, sequence, data }: Stored, writer: string): void {
    const { facts, verdict, transcript } = this.court;
    transcript.absorb(data);
    this.chunkStored({ key }, data);
    const entry = decode(data) as Entry<JournalEvent>;
    if (shardOf(key) === null) return this.noteMembership(key, entry.events, writer);
    if (this.writeIds.has(entry.writeId))
      verdict.violate('sound-journal', `An entry of ${key} is stored twice.`);
    this.writeIds.add(entry.writeId);
    if (isCallKey(key) || key === CREDENTIALS_KEY) return;

    let attempt: Attempt | undefined;
    for (const event of entry.events) {
      if (event.type === 'voided' || event.type === 'deleted') {
        transcript.note(writer, `stores ${key} ${event.type}`);
        const live = facts.latest.get(key);
        if (live && !live.ended)
          verdict.violate('sound-journal', `${live.title} is ${event.type} while live.`);
        continue;
      }
      if (event.type === 'created') this.begin(key, event, sequence);
      attempt = facts.latest.get(key);
      if (!attempt) return verdict.violate('sound-journal', `${key} has ${event.type} but no attempt.`);
      transcript.note(writer, `stores ${attempt.title} ${describe(event)}`);
      this.court.rests.stored(attempt, event, entry.atMs, event === entry.events[0]);
      this.court.forks.stored(attempt, event);
      this.court.layers.stored(attempt, event);
      this.apply(attempt, event);
    }
    if (!attempt) return;
    if (entry.counter !== attempt.counter++) {
      verdict.violate(
        'sound-journal',
        `Entry ${attempt.counter - 1} of ${attempt.title} says ${entry.counter}.`,
      );
    }
    attempt.writtenAtMs = entry.atMs - EPOCH_MS;
    this.spans.get(attempt)![1] = sequence;
  }

  purging(key: JournalKey, sequence: number): void {
    const { facts, verdict, transcript, settings, nowMs, skewMsMax } = this.court;
    const going = [...this.spans].filter(([attempt, [first]]) => attempt.key === key && first < sequence);
    for (const [attempt] of going) {
      this.spans.delete(attempt);
      attempt.purged = true;
      transcript.note('store', `purges ${attempt.title}`);
      if (facts.latest.get(key) === attempt) facts.latest.delete(key);
      this.tokens.delete(key);
      // An attempt is older than the next, even if a clock that ran ahead has stamped it later.
      const keptMs = nowMs - Math.min(attempt.writtenAtMs, going.at(-1)![0].writtenAtMs);
      if (!attempt.ended) verdict.violate('sound-journal', `${attempt.title} is purged while live.`);
      else if (keptMs < settings.retentionMs - skewMsMax) {
        if (facts.permitted(attempt.created.name, 'deleted')) continue;
        verdict.violate(
          'sound-journal',
          `${attempt.title} is purged only ${keptMs | 0} ms after its last entry.`,
        );
      }
    }
  }

  chunkStored({ key }: Pick<ChunkAddress, 'key'>, data: Uint8Array): void {
    const bytes = Buffer.from(data.buffer, data.byteOffset, data.length);
    if (this.court.facts.secrets.some((secret) => bytes.includes(secret))) {
      this.court.verdict.violate('secrecy', `A secret is stored under ${key}.`);
    }
  }

  private noteMembership(
    key: JournalKey,
    events: readonly { type: string; id?: string }[],
    writer: string,
  ): void {
    if (key.startsWith('node.')) this.court.quotas.membership(key.slice('node.'.length), events);
    // Renewals and compactions come with every few heartbeats, and would drown the rest.
    if (events.length === 0 || events[0]!.type === 'snapshot') return;
    const words = events.map(({ type, id }) => (id ? `${type} ${id}` : type));
    this.court.transcript.note(writer, `stores ${key}: ${words.join(', ')}`);
  }

  private begin(key: JournalKey, created: Created, sequence: number): void {
    const { facts, verdict, transcript, nowMs } = this.court;
    const attempt = new Attempt(key, created, nowMs);
    const previous = facts.latest.get(key);
    if (previous && !previous.ended) {
      verdict.violate('sound-journal', `${attempt.title} is created while ${previous.title} is live.`);
    }
    if (facts.attempts.has(created.id))
      verdict.violate('sound-journal', `${attempt.title} is created twice.`);
    facts.attempts.set(created.id, attempt);
    facts.latest.set(key, attempt);
    this.court.quotas.born(attempt);
    this.spans.set(attempt, [sequence, sequence]);
    transcript.alias(created.id, attempt.title);
    transcript.alias(key, created.name);
  }

  private apply(attempt: Attempt, event: SandboxEvent): void {
    const { verdict, absences, nowMs } = this.court;
    if (attempt.ended && event.type !== 'annotated' && event.type !== 'opened') {
      return verdict.violate('sound-journal', `${attempt.title} has ${event.type} after its end.`);
    }
    // A child is held by its parent's worker, whoever asked for the fork.
    if (event.type === 'created' && event.parent) {
      attempt.holder = this.callersByToken.get(event.token) ?? event.caller;
      attempt.tokens.push(event.token);
    } else if (event.type === 'created' || event.type === 'opened')
      this.takeOver(attempt, event.token, event.caller);
    else if (event.type === 'ready') attempt.ready = true;
    else if (event.type === 'step-accepted') this.accept(attempt, event);
    else if (event.type === 'step-finished') return this.finish(attempt, event);
    else if (event.type === 'ended') return this.end(attempt, event);
    else if (event.type !== 'woken' && event.type !== 'hold-lifted' && event.type !== 'port-opened') return;
    attempt.activeAtMs = nowMs;
    attempt.outageMsWhenActive = absences.outageMs(attempt.created.node);
  }

  private takeOver(attempt: Attempt, token: string, caller: string): void {
    const tokens = this.tokens.get(attempt.key) ?? new Set();
    if (tokens.has(token) && caller !== attempt.holder) {
      this.court.verdict.violate('fencing', `${caller} took ${attempt.title} back with a replaced token.`);
    }
    this.tokens.set(attempt.key, tokens.add(token));
    this.callersByToken.set(token, caller);
    attempt.tokens.push(token);
    attempt.holder = caller;
  }

  private accept(attempt: Attempt, { number, position, key, caller, action }: StepAccepted): void {
    const { verdict } = this.court;
    const label = labelOf(action, key);
    const id = key === null ? `position ${position}` : `key ${key}`;
    const what = `"${label}" (${id}) of ${attempt.title}`;
    if (attempt.steps.some((step) => step.label === label || step.id === id)) {
      verdict.violate('at-most-once', `${what} is accepted twice.`);
    }
    const positions = attempt.steps.filter((step) => step.id.startsWith('position')).length;
    if (number !== attempt.steps.length + 1 || (position !== null && position !== positions + 1)) {
      verdict.violate('sound-journal', `${what} is accepted out of order, as step ${number}.`);
    }
    if (caller !== attempt.holder && !caller.startsWith(OPERATOR)) {
      verdict.violate('fencing', `${what} is accepted from ${caller}, though ${attempt.holder} holds it.`);
    }
    const background = isBackground(action);
    attempt.steps.push({
      number,
      label,
      id,
      background,
      ...(action.kind === 'set-network' && { rules: { allow: action.allow, deny: action.deny ?? null } }),
      endWithRoom: endWithRoom(action, attempt.created.spec.memoryMb),
      finished: null,
      begun: false,
      realEnd: null,
      seen: null,
    });
  }

  private finish(attempt: Attempt, event: StepFinished): void {
    const { verdict } = this.court;
    const step = attempt.steps[event.number - 1];
    const what = `Step ${event.number} of ${attempt.title}`;
    if (!step) return verdict.violate('sound-journal', `${what} finishes, and was never accepted.`);
    if (step.finished) verdict.violate('at-most-once', `${what} finishes twice.`);
    step.finished = event;
    // The guest takes no part in these.
    if (/^(remember|snapshot|fork|set-network) /.test(step.label)) return;

    const { realEnd } = step;
    const recorded = event.error?.code ?? summarize(event.result!);
    const real = !realEnd ? 'no end' : realEnd instanceof RollboxError ? realEnd.code : summarize(realEnd);
    const excused = event.error?.blame === 'platform' && attempt.died;
    if (recorded !== real && !excused) {
      verdict.violate('true-result', `${what} is recorded with ${recorded}, but really had ${real}.`);
    }
    const signaled = recorded === 'signaled' && attempt.step(`signal step ${event.number}`);
    if (step.endWithRoom && recorded !== step.endWithRoom && event.error?.blame !== 'platform' && !signaled) {
      verdict.violate(
        'same-result',
        `${what} ends with ${recorded}, and with room to spare ${step.endWithRoom}.`,
      );
    }
  }

  private end(attempt: Attempt, ended: Ended): void {
    attempt.ended = ended;
    const { reason, error } = ended;
    const ours =
      reason === 'lost' || reason === 'failed' || (reason === 'evicted' && error.code !== 'disk-full');
    if (ours !== (error.blame === 'platform')) {
      this.court.verdict.violate('blame', `${attempt.title} is ${reason}, with blame ${error.blame}.`);
    }
    if (this.hasCause(attempt, ended)) return;
    const check = reason === 'stopped' && attempt.stopAskedBy.size > 0 ? 'fencing' : 'just-end';
    this.court.verdict.violate(check, `${attempt.title} is ${reason} without cause: ${error.message}`);
  }

  private hasCause(attempt: Attempt, { reason, error }: Ended): boolean {
    const { facts, absences, settings, nowMs, lagMsMax, skewMsMax, world } = this.court;
    const { name, node, spec } = attempt.created;
    if (facts.permitted(name, reason) || facts.permitted(node, reason)) return true;
    if (reason === 'stopped') return attempt.stopAskedBy.has(attempt.holder);
    if (reason === 'restarted') return this.court.forks.mayBeReplaced(attempt);
    // The judge of forks looks into this one.
    if (error.code === 'fork-failed') return true;
    if (reason === 'failed') {
      const { counts } = world.faults;
      const unreadable = spec.image.layers.length > 1 && 'layer-store-outage' in counts;
      return attempt.died || unreadable || 'backend-failure' in counts;
    }
    if (reason === 'lost') {
      return attempt.died || absences.overdueSince(node, attempt.createdAtMs - settings.graceMs - lagMsMax);
    }
    // The judge of rests looks into these two.
    if (reason === 'evicted' || (reason === 'expired' && this.court.rests.isPaused(attempt.created.id)))
      return true;
    if (reason !== 'expired') return false;
    if (nowMs - attempt.createdAtMs >= spec.lifetimeMs - 2 * skewMsMax - lagMsMax) return true;
    const idleMs = nowMs - attempt.activeAtMs - (absences.outageMs(node) - attempt.outageMsWhenActive);
    return !attempt.busy && idleMs >= spec.idleTimeoutMs - settings.graceMs - lagMsMax;
  }
}

function summarize(end: { kind: string; outcome?: string; exitCode?: number | null }): string {
  if (end.kind === 'command') return `${end.outcome} ${end.exitCode ?? ''}`.trim();
  if (end.kind === 'image' || end.kind === 'children') return end.kind;
  return end.kind === 'none' ? 'no data' : 'data';
}

function describe(event: SandboxEvent): string {
  switch (event.type) {
    case 'created':
      return `created on ${event.node} for ${event.caller}`;
    case 'opened':
      return `opened by ${event.caller}`;
    case 'step-accepted':
      return `step ${event.number} accepted: "${labelOf(event.action, event.key)}" from ${event.caller}`;
    case 'step-finished':
      return `step ${event.number} finished: ${event.error?.code ?? summarize(event.result!)}`;
    case 'captured':
      return `step ${event.number} captured`;
    case 'ended':
      return `ended: ${event.reason}`;
    case 'reclaimed':
      return `reclaimed ${event.what}: ${event.reason}`;
    default:
      return 'reason' in event ? `${event.type}: ${event.reason}` : event.type;
  }
}
