// What the judge knows. It comes from the store, the machines and the callers, never from the actors.
import type { Work } from '../../actors/ports/backend.js';
import type { Action } from '../../actors/protocol/actions.js';
import type { RollboxError } from '../../actors/protocol/errors.js';
import type { Created, EndReason, Ended, StepFinished } from '../../actors/protocol/events.js';
import type { JournalKey } from '../../actors/protocol/subjects.js';
import type { NetworkRules } from '../../actors/protocol/network.js';
import type { Kept } from '../world/files.js';

export interface StepFacts {
  readonly number: number;
  readonly label: string;
  /** What a `set-network` step asks for. */
  readonly rules?: NetworkRules;
  readonly id: string;
  readonly background: boolean;
  /** How it would end with room to spare, if it is a command. */
  readonly endWithRoom: string | null;
  finished: StepFinished | null;
  begun: boolean;
  /** How it really ended in the guest. */
  realEnd: Kept | RollboxError | null;
  /** What the first caller to get its end was given. */
  seen: string | null;
}

export class Attempt {
  readonly steps: StepFacts[] = [];
  readonly stopAskedBy = new Set<string>();
  /** Of its workers, in order. */
  readonly tokens: string[] = [];
  counter = 0;
  holder: string;
  ready = false;
  ended: Ended | null = null;
  /** When a caller last did something that the journal shows, and how long its node had been out by then. */
  activeAtMs = 0;
  outageMsWhenActive = 0;
  /** When its last entry was decided, by its writer's clock. */
  writtenAtMs = 0;
  purged = false;
  /** A fault killed its box. */
  died = false;

  constructor(
    readonly key: JournalKey,
    readonly created: Created,
    readonly createdAtMs: number,
  ) {
    this.holder = created.caller;
  }

  get title(): string {
    return `${this.created.name}#${this.created.attempt}`;
  }

  get busy(): boolean {
    return this.steps.some((step) => !step.finished && !step.background);
  }

  step(label: string): StepFacts | undefined {
    return this.steps.find((step) => step.label === label);
  }
}

type Permit = EndReason | 'superseded' | 'deleted' | 'paused';

export class Facts {
  readonly attempts = new Map<string, Attempt>();
  readonly latest = new Map<JournalKey, Attempt>();
  readonly secrets: string[] = [];
  private readonly permits = new Set<string>();

  /** Somebody has asked for `what` to happen to the sandboxes of a name, or of a node. */
  permit(subject: string, what: Permit): void {
    this.permits.add(`${subject} ${what}`);
  }

  permitted(subject: string, what: Permit): boolean {
    // Children have their parent's labels, so what is asked by label reaches them too.
    const rollout = what === 'stopped' || what === 'paused' ? subject.split('/')[0] : subject;
    return this.permits.has(`${subject} ${what}`) || this.permits.has(`${rollout} ${what}`);
  }

  live(): Attempt[] {
    return [...this.latest.values()].filter((attempt) => !attempt.ended);
  }
}

/** Names a step by what it does. Workers see to it that no two steps of a sandbox do the same. */
export function labelOf(what: Action | Work, key: string | null = null): string {
  if ('command' in what) return String(what.command).split(';')[0]!.replace(/^: /, '');
  if ('path' in what) return `${what.kind} ${what.path}`;
  if (what.kind === 'input') return `${what.end ? 'close' : 'feed'} step ${what.step}`;
  if (what.kind === 'fork') return `fork ${what.labels?.move ?? key}`;
  if (what.kind === 'snapshot') return `snapshot ${what.name ?? key}`;
  if (what.kind === 'set-network') return `set-network ${what.allow.join()}`;
  if (what.kind === 'signal') return `signal step ${what.step}`;
  return what.kind === 'remember' ? `remember ${key}` : what.kind;
}
