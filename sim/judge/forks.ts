import { isDeepStrictEqual } from 'node:util';
import { isCapture, type ActionOf } from '../../actors/protocol/actions.js';
import type { Captured, Ended, SandboxEvent, StepFinished } from '../../actors/protocol/events.js';
import { contentName } from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { Court } from './court.js';
import type { Attempt } from './facts.js';

/** With no fault in the way, a child of a failed fork has found that out by then. */
const ORPHAN_MS = 15_000;

/** A `snapshot` or `fork` step. */
export interface Capture {
  readonly parent: Attempt;
  readonly number: number;
  readonly action: ActionOf<'snapshot' | 'fork'>;
  /** Its place among all captures, by acceptance. */
  readonly order: number;
  /** The steps whose whole effect it must hold. */
  readonly holds: readonly number[];
  readonly children: Attempt[];
  image: ResolvedImage | null;
  outcome: 'open' | 'whole' | 'failed';
}

/** Checks what snapshots hold, and that forks are whole or nothing. */
export class ForkJudge {
  readonly captures: Capture[] = [];
  /** Told of the parent's node whenever a child is created. */
  onBirth: ((node: string) => void) | null = null;
  private readonly origins = new Map<Attempt, Capture>();
  /** The live children of failed forks, and since when they have been that. */
  private readonly orphans = new Map<Attempt, number>();

  constructor(private readonly court: Court) {}

  captureOf(id: string, number: number): Capture | undefined {
    return this.captures.find((one) => one.parent.created.id === id && one.number === number);
  }

  /** Called before the judge of journals takes the event in. */
  stored(attempt: Attempt, event: SandboxEvent): void {
    if (event.type === 'created') return this.born(attempt);
    if (event.type === 'opened') return this.takenOver(attempt, event.token, event.caller);
    if (event.type === 'ended') return this.ended(attempt, event);
    if (event.type === 'step-accepted' && isCapture(event.action)) {
      const holds = attempt.steps
        .filter((step) => step.realEnd || step.label.startsWith('write '))
        .map((step) => step.number);
      const { number, action } = event;
      const fresh = { children: [], image: null, outcome: 'open' as const };
      this.captures.push({ parent: attempt, number, action, order: this.captures.length, holds, ...fresh });
    }
    if (event.type !== 'captured' && event.type !== 'step-finished') return;
    const capture = this.captureOf(attempt.created.id, event.number);
    if (capture && event.type === 'captured') this.captured(capture, event);
    else if (capture && event.type === 'step-finished') this.finished(capture, event);
  }

  /** `calmSinceMs`: when the last fault ended. */
  update(calmSinceMs: number): void {
    const { verdict, nowMs, lagMsMax, settings } = this.court;
    for (const [child, sinceMs] of this.orphans) {
      if (nowMs - Math.max(sinceMs, calmSinceMs) < ORPHAN_MS + lagMsMax + settings.heartbeatMs) continue;
      // Its parent's journal was all that could tell it, and a node that is gone is another check's matter.
      const node = this.court.machines.find(({ name }) => name === child.created.node)!;
      if (!this.origins.get(child)!.parent.purged && node.boxes.get(child.created.id)?.alive)
        verdict.violate('whole-fork', `${child.title} lives on, though its fork has failed.`);
      this.orphans.delete(child);
    }
  }

  /** Whether a later fork of its parent's name has a right to this sandbox's name. */
  mayBeReplaced(child: Attempt): boolean {
    const origin = this.origins.get(child);
    if (!origin) return false;
    return this.captures.some(
      (later) =>
        later.order > origin.order &&
        later.parent.created.name === origin.parent.created.name &&
        (later.parent !== origin.parent || origin.outcome === 'failed') &&
        namesOf(later).includes(child.created.name),
    );
  }

  private captured(capture: Capture, { image }: Captured): void {
    const { verdict, world } = this.court;
    const { parent, number } = capture;
    const wrong = (text: string): void =>
      verdict.violate('true-snapshot', `The files of step ${number} of ${parent.title} ${text}.`);
    if (capture.image) wrong('are recorded twice');
    capture.image = image;
    // A sandbox that has changed nothing gets its own image back.
    if (capture.holds.length === 0 && isDeepStrictEqual(image, parent.created.spec.image)) return;
    const layer = world.layers.topOf(image);
    const below = { ...image, layers: image.layers.slice(0, -1) };
    if (layer?.origin !== parent.created.id || !isDeepStrictEqual(below, parent.created.spec.image))
      return wrong('are not its own');
    if (layer.highWater > number) wrong(`hold step ${layer.highWater}, which came later`);
    const lacking = capture.holds.find((step) => step > layer.highWater || layer.unfinished.includes(step));
    if (lacking) wrong(`lack step ${lacking}`);
  }

  private finished(capture: Capture, { result, error }: StepFinished): void {
    const { verdict, world } = this.court;
    const { parent, number, action, image, children } = capture;
    const what = `Step ${number} of ${parent.title}`;
    if (error) {
      if (error.blame !== 'platform' && !this.isCallersFault(capture, error.code))
        verdict.violate('blame', `${what} ends with ${error.code} (blame ${error.blame}): ${error.message}`);
      return this.fail(capture);
    }
    capture.outcome = 'whole';
    if (action.kind === 'snapshot') {
      const id = image && contentName(image);
      const named = action.name ? world.layers.names.get(action.name)?.image : image;
      if (result?.kind !== 'image' || result.image !== id || !isDeepStrictEqual(named, image))
        verdict.violate('true-snapshot', `${what} gives, or names, another image than it recorded.`);
      return;
    }
    const given = result?.kind === 'children' ? result.children : [];
    const made = namesOf(capture).map((name, index) => {
      const child = children.find(({ created }) => created.name === name && created.id === given[index]?.id);
      return child?.ready && child.created.parent?.index === index && { name, id: child.created.id };
    });
    const spare = children.some(({ created, ended }) => !ended && !given.some(({ id }) => id === created.id));
    if (spare || !isDeepStrictEqual(given, made))
      verdict.violate('whole-fork', `${what} gives other children than those that are ready.`);
  }

  private isCallersFault(capture: Capture, code: string): boolean {
    if (['quota', 'not-found'].includes(code) && this.court.quotas.isLimited(capture.parent)) return true;
    if (code !== 'already-exists') return capture.children.some(({ ended }) => ended?.error.code === code);
    const names = namesOf(capture);
    return [...this.court.facts.attempts.values()].some((holder) => {
      if (!names.includes(holder.created.name)) return false;
      const origin = this.origins.get(holder);
      if (origin?.parent.created.name !== capture.parent.created.name) return true;
      return origin.parent === capture.parent ? origin !== capture && origin.outcome !== 'failed' : false;
    });
  }

  private fail(capture: Capture): void {
    capture.outcome = 'failed';
    for (const child of capture.children) if (!child.ended) this.orphans.set(child, this.court.nowMs);
  }

  private born(child: Attempt): void {
    const { verdict, nowMs } = this.court;
    const { parent: parentage, spec, labels } = child.created;
    if (!parentage) return;
    const origin = this.captureOf(parentage.id, parentage.step);
    if (!origin?.image || origin.action.kind !== 'fork')
      return verdict.violate('journal-first', `${child.title} is created before its files are recorded.`);
    this.origins.set(child, origin);
    origin.children.push(child);
    if (origin.outcome === 'failed') this.orphans.set(child, nowMs);
    const { created } = origin.parent;
    this.onBirth?.(created.node);
    const earlier = origin.parent.steps.slice(0, origin.number);
    const network = earlier.findLast(({ rules, finished }) => rules && !finished?.error)?.rules;
    const due = [
      { ...created.spec, image: origin.image, ...(network && { network }) },
      { ...created.labels, ...origin.action.labels },
    ];
    if (!isDeepStrictEqual([spec, labels], due))
      verdict.violate('inheritance', `${child.title} lacks the files, settings or labels of its parent.`);
  }

  private takenOver(child: Attempt, token: string, caller: string): void {
    const tokens = this.origins.get(child)?.parent.tokens ?? [];
    const rank = tokens.indexOf(token);
    if (rank < 0 || rank >= tokens.indexOf(child.tokens.at(-1)!)) return;
    this.court.verdict.violate(
      'fencing',
      `${caller} takes ${child.title} from its successor ${child.holder}.`,
    );
  }

  private ended(attempt: Attempt, { error }: Ended): void {
    this.orphans.delete(attempt);
    for (const capture of this.captures)
      if (capture.parent === attempt && capture.outcome === 'open') this.fail(capture);
    if (error.code === 'fork-failed' && this.origins.get(attempt)?.outcome !== 'failed')
      this.court.verdict.violate('whole-fork', `${attempt.title} is given up, and its fork has not failed.`);
  }
}

function namesOf({ parent, number, action }: Capture): readonly string[] {
  if (action.kind !== 'fork') return [];
  const byDefault = (_: unknown, index: number): string => `${parent.created.name}/fork-${number}.${index}`;
  return action.names ?? Array.from({ length: action.count }, byDefault);
}
