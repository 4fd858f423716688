// Two rollouts' steps, paired so that an extra step on one side does not make all that follows differ.
import { diffArrays } from 'diff';
import type { Action } from '../../actors/protocol/actions.js';
import type { Payload } from '../../actors/protocol/fields.js';
import type { StepRow } from './timeline.js';

/**
 * The gravest way in which a pair differs: one side has no step; they were asked for different things; they ended
 * differently; they remembered different values; or they gave different output. Times never count.
 */
export type Difference = 'only-left' | 'only-right' | 'action' | 'outcome' | 'value' | 'output';

export interface Pair {
  /** Step numbers. */
  readonly left: number | null;
  readonly right: number | null;
  readonly difference: Difference | null;
}

export interface Alignment {
  readonly pairs: readonly Pair[];
  /** The place in `pairs` of the first difference. Null if there is none. */
  readonly partsAt: number | null;
  /** They have too little in common to align, so after their common start the steps are paired in order. */
  readonly inOrder: boolean;
}

/** Is asked only about payloads of one size, of which at least one is a blob. */
export type SameBytes = (left: Payload, right: Payload) => Promise<boolean>;

/** The search takes time with the square of this. */
const EDITS_MAX = 2000;

type Steps = readonly StepRow[];
type Paired = readonly [StepRow | null, StepRow | null];

/** What a step is matched by. A remembered value's key is left out, since it often counts the turns. */
function signature({ action, title }: StepRow): string {
  return action.kind === 'remember' ? action.kind : `${action.kind} ${title}`;
}

function zip(left: Steps, right: Steps): Paired[] {
  return Array.from({ length: Math.max(left.length, right.length) }, (_, at) => [
    left[at] ?? null,
    right[at] ?? null,
  ]);
}

/** Pairs the steps that `keyOf` finds equal, and leaves each stretch between them to `rest`. Null past the bound. */
function match(
  left: Steps,
  right: Steps,
  keyOf: (step: StepRow) => string,
  rest: (left: Steps, right: Steps) => Paired[],
): Paired[] | null {
  const changes = diffArrays(left.map(keyOf), right.map(keyOf), { maxEditLength: EDITS_MAX });
  if (!changes) return null;
  const stretches: Paired[][] = [];
  let [leftFrom, rightFrom, leftAt, rightAt] = [0, 0, 0, 0];
  const closeGap = (): number =>
    stretches.push(rest(left.slice(leftFrom, leftAt), right.slice(rightFrom, rightAt)));
  for (const { added, removed, count } of changes) {
    if (removed) leftAt += count;
    else if (added) rightAt += count;
    else {
      closeGap();
      stretches.push(zip(left.slice(leftAt, leftAt + count), right.slice(rightAt, rightAt + count)));
      leftFrom = leftAt += count;
      rightFrom = rightAt += count;
    }
  }
  closeGap();
  return stretches.flat();
}

/** Within a stretch that differs, a command faces a command rather than a file call. */
function byKind(left: Steps, right: Steps): Paired[] {
  const apart = (a: Steps, b: Steps): Paired[] => [...zip(a, []), ...zip([], b)];
  return match(left, right, ({ action }) => action.kind, apart) ?? zip(left, right);
}

async function samePayload(left: Payload, right: Payload, sameBytes: SameBytes): Promise<boolean> {
  if (left instanceof Uint8Array && right instanceof Uint8Array) {
    return left.length === right.length && left.every((byte, at) => byte === right[at]);
  }
  const sizeOf = (of: Payload): number => (of instanceof Uint8Array ? of.length : of.sizeBytes);
  return sizeOf(left) === sizeOf(right) && sameBytes(left, right);
}

/** Fields that name a sandbox's own things, and so differ between two that did the same. */
const OWN_FIELDS: Partial<Record<Action['kind'], readonly string[]>> = {
  remember: ['inputs'],
  fork: ['names', 'labels'],
  snapshot: ['name'],
};

/** An action's fields that count, apart from its bytes, in one order. Absent equals null. */
export function settingsOf(action: Action): Record<string, unknown> {
  const skipped = ['data', 'stdin', ...(OWN_FIELDS[action.kind] ?? [])];
  const sorted = (of: object): [string, unknown][] => Object.entries(of).sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(
    sorted(action)
      .filter(([key, value]) => value != null && !skipped.includes(key))
      .map(([key, value]) => [key, key === 'env' ? Object.fromEntries(sorted(value as object)) : value]),
  );
}

export function inputsOf({ action }: StepRow): Payload[] {
  if ('data' in action) return [action.data];
  return 'stdin' in action && action.stdin ? [action.stdin] : [];
}

export function outputsOf({ result }: StepRow): Payload[] {
  if (result?.kind === 'command') return [result.stdout, result.stderr];
  return result?.kind === 'data' ? [result.data] : [];
}

function ending({ outcome, result, error }: StepRow): string {
  return [
    outcome,
    error?.code,
    ...(result?.kind === 'command' ? [result.exitCode, result.signal] : []),
  ].join();
}

function written({ result }: StepRow): string {
  return result?.kind === 'command' ? `${result.stdoutSizeBytes} ${result.stderrSizeBytes}` : '';
}

async function differenceOf([left, right]: Paired, sameBytes: SameBytes): Promise<Difference | null> {
  if (!left) return 'only-right';
  if (!right) return 'only-left';
  const same = async (payloadsOf: (step: StepRow) => Payload[]): Promise<boolean> => {
    const [ours, theirs] = [payloadsOf(left), payloadsOf(right)];
    if (ours.length !== theirs.length) return false;
    for (const [at, payload] of ours.entries()) {
      if (!(await samePayload(payload, theirs[at] as Payload, sameBytes))) return false;
    }
    return true;
  };
  if (JSON.stringify(settingsOf(left.action)) !== JSON.stringify(settingsOf(right.action))) return 'action';
  if (!(await same(inputsOf))) return 'action';
  if (ending(left) !== ending(right)) return 'outcome';
  if (written(left) === written(right) && (await same(outputsOf))) return null;
  return left.action.kind === 'remember' ? 'value' : 'output';
}

export async function align(left: Steps, right: Steps, sameBytes: SameBytes): Promise<Alignment> {
  const matched = match(left, right, signature, byKind);
  const pairs: Pair[] = [];
  for (const paired of matched ?? zip(left, right)) {
    const difference = await differenceOf(paired, sameBytes);
    pairs.push({ left: paired[0]?.number ?? null, right: paired[1]?.number ?? null, difference });
  }
  const partsAt = pairs.findIndex(({ difference }) => difference !== null);
  return { pairs, partsAt: partsAt < 0 ? null : partsAt, inOrder: !matched };
}
