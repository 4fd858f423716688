// Turns a test file's TAP into tests. A test is a subtest with none inside it, or an assertion outside any.
import { Parser, type FinalResults, type Result } from 'tap-parser';

export interface Outcome {
  readonly status: 'passed' | 'failed' | 'skipped';
  readonly name: string;
  /** Why it failed, or was skipped. */
  readonly detail: string;
}

type TapEvent = ['assert', Result] | ['child', TapEvent[]] | ['complete', FinalResults] | ['other'];

/** What tap says of a file, or a subtest, that had nothing in it. */
const NOTHING_RAN = /^(SKIP\s*)?(no tests found)?$/i;

function finalOf(events: readonly TapEvent[]): FinalResults | undefined {
  return events.findLast((event) => event[0] === 'complete')?.[1];
}

function skipReason(events: readonly TapEvent[]): string | null {
  const plan = finalOf(events)?.plan;
  return plan?.skipAll && !NOTHING_RAN.test(plan.skipReason)
    ? plan.skipReason.replace(/^SKIP\s*/i, '')
    : null;
}

function outcomeOf(point: Result, name: string): Outcome {
  const skip = point.skip || point.todo;
  if (skip && (point.ok || point.todo)) {
    return { status: 'skipped', name, detail: skip === true ? 'no reason given' : skip };
  }
  if (point.ok) return { status: 'passed', name, detail: '' };
  const detail = Parser.stringify([['assert', point]]).trimEnd();
  return { status: 'failed', name, detail };
}

function subtest(point: Result, events: readonly TapEvent[], name: string): Outcome[] {
  const own = outcomeOf(point, name);
  const inner = walk(events, name, false);
  const reason = skipReason(events);
  if (reason !== null && point.ok) return [{ status: 'skipped', name, detail: reason }];
  const failures = inner.filter(({ status }) => status === 'failed');
  if (events.some(([kind]) => kind === 'child'))
    return point.ok || failures.length > 0 ? inner : [...inner, own];

  const skips = inner.filter(({ status }) => status === 'skipped');
  if (failures.length > 0) {
    return [{ status: 'failed', name, detail: failures.map(({ detail }) => detail).join('\n') }, ...skips];
  }
  const onlySkips = skips.length > 0 && skips.length === finalOf(events)?.count;
  return onlySkips && point.ok ? skips : [own, ...skips];
}

function walk(events: readonly TapEvent[], parent: string, top: boolean): Outcome[] {
  const outcomes: Outcome[] = [];
  let child: TapEvent[] | null = null;
  for (const event of events) {
    if (event[0] === 'child') child = event[1];
    if (event[0] !== 'assert') continue;
    const name = `${parent} > ${event[1].name}`;
    const found = child ? subtest(event[1], child, name) : [outcomeOf(event[1], name)];
    outcomes.push(...found.filter(({ status }) => top || child || status !== 'passed'));
    child = null;
  }
  // A file that died leaves a subtest open. What had failed in it is the best clue.
  const open = child ? walk(child, `${parent} > (unfinished)`, false) : [];
  return [...outcomes, ...open];
}

/**
 * `trouble` is what was wrong with how the process ended, if anything. Whatever keeps the file from being
 * complete and clean gives at least one failure.
 */
export function outcomesOf(file: string, tap: string, trouble: string | null): Outcome[] {
  const events = Parser.parse(tap) as TapEvent[];
  const outcomes = walk(events, file, true);
  const final = finalOf(events);
  const reason = skipReason(events);
  if (reason !== null && !trouble) return [{ status: 'skipped', name: file, detail: reason }];

  const finished = final?.plan.end === final?.count && !final?.bailout;
  if (finished && outcomes.some(({ status }) => status === 'failed') && trouble === 'exited with 1')
    return outcomes;
  const problem =
    trouble ??
    (outcomes.length === 0 ? 'has no tests' : null) ??
    (finished && final?.ok ? null : 'did not report a complete, passing run');
  return problem ? [...outcomes, { status: 'failed', name: file, detail: `The file ${problem}.` }] : outcomes;
}
