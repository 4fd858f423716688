import type { Ended, RestEvent, SandboxEvent } from '../../actors/protocol/events.js';
import type { Box } from '../world/box.js';
import type { RestCall } from '../world/ledger.js';
import type { Court } from './court.js';
import type { Attempt } from './facts.js';
import type { Shortage } from './pressure.js';

/** One attempt's pauses and holds. Times are as the entries state them, but for those named `stored`. */
class Rest {
  pausedAtMs: number | null = null;
  /** Its node may not have heard yet that the latest entry is stored, and acts on the state before. */
  pausedBefore = false;
  heldFrom: number | null = null;
  holdStoredUntilMs = -Infinity;
  stoppedMs = 0;
  changes = 0;
  reclaimable = false;
  activeAtMs: number;
  lastAtMs: number;
  lastStoredMs = 0;
  readonly pauseIds: string[] = [];

  constructor(readonly createdAtMs: number) {
    this.activeAtMs = this.lastAtMs = createdAtMs;
  }
}

/** Checks that pausing, holding, reclaiming and evicting have a cause, take effect, and cost a sandbox no time. */
export class RestJudge {
  private readonly rests = new Map<string, Rest>();

  constructor(private readonly court: Court) {}

  /** Called before the other judges take the entry in. */
  stored(attempt: Attempt, event: SandboxEvent, atMs: number, firstOfEntry: boolean): void {
    const { id } = attempt.created;
    if (event.type === 'created') this.rests.set(id, new Rest(atMs));
    const rest = this.rests.get(id)!;
    if (attempt.ended) return;
    if (firstOfEntry && event.type !== 'ended') rest.pausedBefore = rest.pausedAtMs !== null;
    if (rest.pausedAtMs !== null || rest.heldFrom !== null) rest.stoppedMs += atMs - rest.lastAtMs;
    rest.lastAtMs = atMs;
    if (event.type === 'ended') this.end(attempt, rest, event, atMs);
    else if ('reason' in event) this.change(attempt, rest, event, atMs);
    else if (event.type === 'step-finished') {
      if (!attempt.steps[event.number - 1]?.background) rest.activeAtMs = atMs;
    } else if (event.type !== 'annotated' && event.type !== 'captured') rest.activeAtMs = atMs;
    rest.lastStoredMs = this.court.nowMs;
  }

  isPaused(id: string): boolean {
    return (this.rests.get(id)?.pausedAtMs ?? null) !== null;
  }

  wasEverPaused(id: string): boolean {
    return (this.rests.get(id)?.changes ?? 0) > 0;
  }

  began(box: Box, number: number): void {
    const { verdict } = this.court;
    // A step that came before a snapshot may still be on its way to the guest.
    if (box.frozen && !box.packing)
      verdict.violate('true-pause', `Step ${number} is passed to ${box.id} while it is frozen.`);
    if (number >= (this.rests.get(box.id)?.heldFrom ?? Infinity)) {
      verdict.violate('just-reclaim', `Step ${number} of ${box.id} begins while it is held.`);
    }
  }

  asked(box: Box, what: RestCall): void {
    const { verdict } = this.court;
    const rest = this.rests.get(box.id);
    if (!rest) return;
    const views = [rest.pausedAtMs !== null, rest.pausedBefore];
    if (what === 'reclaim') {
      if (!rest.reclaimable) verdict.violate('just-reclaim', `Memory is taken from ${box.id} with no event.`);
    } else if (what === 'snapshot' && box.frozen) {
      verdict.violate('port-contract', `A snapshot of ${box.id} is asked for while it is frozen.`);
    } else if (!views.includes(what === 'freeze')) {
      verdict.violate('true-pause', `${box.id} is asked to ${what}, against what its journal says.`);
    }
  }

  /** Makes a call that pauses or wakes the `chosen` sandboxes. Once it is answered, they must really be so. */
  async settling<T>(
    caller: string,
    verb: 'pause' | 'wake',
    chosen: (attempt: Attempt) => boolean,
    call: () => Promise<T>,
  ): Promise<T> {
    const { facts, verdict, transcript, machines } = this.court;
    const attempts = facts.live().filter((attempt) => attempt.ready && chosen(attempt));
    const before = attempts.map(({ created }) => ({ ...this.rests.get(created.id)! }));
    const answer = await call();
    attempts.forEach(({ created, ended, title }, at) => {
      const rest = this.rests.get(created.id)!;
      const box = machines.find(({ name }) => name === created.node)?.boxes.get(created.id);
      // Somebody may have undone it since, and then there is nothing to see.
      const changesMax = Number((before[at]!.pausedAtMs !== null) !== (verb === 'pause'));
      if (ended || !box?.alive || rest.changes - before[at]!.changes > changesMax) return;
      transcript.note(caller, `has its ${verb} of ${title} answered`);
      const paused = rest.pausedAtMs !== null;
      const everHeld = rest.holdStoredUntilMs > -Infinity;
      if (verb === 'pause' ? paused && box.frozen : !paused && (!box.frozen || box.packing || everHeld))
        return;
      verdict.violate(
        'true-pause',
        `${caller}'s ${verb} is answered while ${title} is ${box.frozen ? 'frozen' : 'running'}.`,
      );
    });
    return answer;
  }

  private change(attempt: Attempt, rest: Rest, event: RestEvent, atMs: number): void {
    const { verdict, nowMs } = this.court;
    if (!event.reason) verdict.violate('just-reclaim', `${attempt.title} has ${event.type} with no reason.`);
    const asker = /^(r\d+\.w\d+) asked/.exec(event.reason)?.[1] ?? attempt.holder;
    if (asker !== attempt.holder) {
      verdict.violate(
        'fencing',
        `${attempt.title} is ${event.type} by ${asker}, though ${attempt.holder} holds it.`,
      );
    }
    switch (event.type) {
      case 'paused':
        this.requirePauseCause(attempt, rest, event.requestId, atMs);
        if (rest.pausedAtMs === null) rest.changes++;
        rest.pausedAtMs ??= atMs;
        rest.reclaimable = true;
        return;
      case 'woken':
        rest.changes++;
        rest.pausedAtMs = null;
        rest.activeAtMs = atMs;
        return;
      case 'reclaimed':
        rest.reclaimable = true;
        return this.requireShortage(attempt, rest, 'tight', 'is reclaimed from');
      case 'held':
        if (!this.queuesBehindAnother(attempt, rest))
          this.requireShortage(attempt, rest, rest.reclaimable ? 'oversold' : 'short', 'is held');
        rest.heldFrom = event.from;
        rest.holdStoredUntilMs = Infinity;
        return;
      case 'hold-lifted':
        rest.heldFrom = null;
        rest.holdStoredUntilMs = nowMs;
        rest.activeAtMs = atMs;
    }
  }

  private requirePauseCause(attempt: Attempt, rest: Rest, requestId: string | null, atMs: number): void {
    const { facts, verdict, skewMsMax } = this.court;
    const { name, spec } = attempt.created;
    const idleMs = attempt.busy ? -Infinity : atMs - rest.activeAtMs + 2 * skewMsMax;
    const just = requestId
      ? facts.permitted(name, 'paused') && !rest.pauseIds.includes(requestId)
      : idleMs >= (spec.pauseAfterMs ?? Infinity);
    if (requestId) rest.pauseIds.push(requestId);
    if (!just)
      verdict.violate('true-pause', `${attempt.title} is paused, and nobody has just asked for that.`);
  }

  private queuesBehindAnother(attempt: Attempt, rest: Rest): boolean {
    const sinceMs = this.decidedSinceMs(rest) - this.court.settings.graceMs;
    return [...this.court.facts.attempts.values()].some(
      ({ created }) =>
        created.node === attempt.created.node && this.rests.get(created.id)!.holdStoredUntilMs >= sinceMs,
    );
  }

  /** An entry may be held up for long, but it was not decided much before the one before it was stored. */
  private decidedSinceMs(rest: Rest): number {
    return rest.lastStoredMs - this.court.lagMsMax;
  }

  private requireShortage(attempt: Attempt, rest: Rest, shortage: Shortage, what: string): void {
    const { pressure, verdict } = this.court;
    const { node } = attempt.created;
    if (pressure.was(node, shortage, this.decidedSinceMs(rest))) return;
    verdict.violate('just-reclaim', `${attempt.title} ${what}, though ${node}'s memory was not ${shortage}.`);
  }

  private end(attempt: Attempt, rest: Rest, { reason, error }: Ended, atMs: number): void {
    const { facts, verdict, skewMsMax, nowMs } = this.court;
    const { name, node, spec } = attempt.created;
    if (rest.heldFrom !== null) rest.holdStoredUntilMs = nowMs;
    if (facts.permitted(name, reason) || facts.permitted(node, reason)) return;
    if (reason === 'evicted') this.requireShortage(attempt, rest, 'desperate', 'is evicted');
    if (reason !== 'expired') return;
    const lasted = (fromMs: number, limitMs: number): boolean => atMs - fromMs + 2 * skewMsMax >= limitMs;
    const due =
      rest.pausedAtMs !== null
        ? lasted(rest.pausedAtMs, spec.pausedTimeoutMs)
        : rest.heldFrom === null &&
          (lasted(rest.activeAtMs, spec.idleTimeoutMs) ||
            lasted(rest.createdAtMs + rest.stoppedMs, spec.lifetimeMs));
    if (!due)
      verdict.violate(
        'stopped-clocks',
        `${attempt.title} expires early, without its pauses and holds: ${error.message}`,
      );
  }
}
