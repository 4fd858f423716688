// `rollbox replay --changes`: the difference between snapshots from just before and just after a step.
import { failure } from '../../../actors/protocol/errors.js';
import type { FileChange, ImageChanges, Sandbox } from '../../../sdk/index.js';
import { counted, say } from '../../cli/print.js';
import { showSize } from '../../cli/values.js';
import { toJson } from '../json.js';
import { bold, dim, Screen, STYLE, TONES, type Line } from '../terminal/screen.js';
import { headLines } from '../terminal/step-lines.js';
import type { StepRow, Timeline } from '../timeline.js';
import { sayDoubts, withScratch, type RerunFlags, type Scratch } from './scratch.js';

const STYLES = { added: STYLE.added, changed: TONES.warning, removed: STYLE.removed };

export interface ChangesFlags extends RerunFlags {
  readonly json?: boolean;
}

function stepOf({ steps, sandbox }: Timeline, number: number): StepRow {
  const [step, next] = steps.slice(number - 1);
  if (!step) throw failure('invalid', `There is no step ${number}: "${sandbox.name}" has ${steps.length}.`);
  const ranOn = step.endedAtMs === null || step.cutShort || (next && next.atMs < step.endedAtMs);
  if (step.action.kind !== 'spawn' || !ranOn) return step;
  throw failure(
    'invalid',
    `Step ${number} began a process that ran on in the background. What it wrote shows in the later steps.`,
  );
}

/** Snapshots cannot tell who wrote a file. */
function othersRunning({ steps }: Timeline, { number, atMs, action }: StepRow): number[] {
  const queued = (step: StepRow): boolean => action.kind === 'shell' && step.action.kind === 'shell';
  return steps
    .slice(0, number - 1)
    .filter((step) => (step.endedAtMs ?? Infinity) > atMs && !queued(step))
    .map((step) => step.number);
}

function changeLine({ change, path, type, sizeBytes, aspects }: FileChange): Line {
  const facts = [type === 'file' ? showSize(sizeBytes) : type === 'directory' ? '' : type, ...aspects];
  return [
    { text: change.padEnd(9), style: STYLES[change] },
    { text: type === 'directory' ? `${path}/` : path },
    dim(`  ${facts.filter(Boolean).join(', ')}`),
  ];
}

function changesLines(step: StepRow, { changes, truncated }: ImageChanges, columns: number): Line[] {
  const counts = Object.keys(STYLES).map(
    (kind) => `${changes.filter(({ change }) => change === kind).length} ${kind}`,
  );
  const summary = changes.length === 0 ? 'changed no file' : counts.join(', ');
  return [
    ...headLines(step, { columns, full: false }),
    [],
    ...changes.map(changeLine),
    ...(changes.length > 0 ? [[]] : []),
    [bold(`Step ${step.number}: ${summary}${truncated ? ', and more that are not listed' : ''}.`)],
  ];
}

async function showChanges(scratch: Scratch, number: number, json: boolean): Promise<void> {
  const { client, original, signal } = scratch;
  const step = stepOf(original, number);
  let before = '';
  const beforeStep = async (next: number, box: Sandbox): Promise<void> => {
    if (next === number) before = await box.snapshot({ key: 'before', signal });
  };
  const branch = await scratch.branch({ at: number, ifDifferent: 'continue', beforeStep });
  const found = await client.images.changes(before, await branch.snapshot({ signal }), { signal });
  const { differences, notes } = branch;
  const concurrentSteps = othersRunning(original, step);
  sayDoubts(branch);
  if (concurrentSteps.length > 0) {
    const others = `${counted(concurrentSteps.length, 'other step')} (${concurrentSteps.join(', ')})`;
    say(`Note: what ${others} wrote meanwhile is listed too.`);
  }
  const screen = new Screen();
  if (json)
    return screen.write(`${toJson({ step: number, ...found, concurrentSteps, differences, notes })}\n`);
  return screen.show(changesLines(step, found, screen.columns));
}

export function changes(name: string, number: number, flags: ChangesFlags): Promise<void> {
  return withScratch(name, flags, (scratch) => showChanges(scratch, number, flags.json === true));
}
