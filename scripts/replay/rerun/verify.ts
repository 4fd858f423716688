// `rollbox replay --verify`.
import { CallerError, errorData, hasCode, messageOf, RollboxError } from '../../../actors/protocol/errors.js';
import type { StepDifference } from '../../../sdk/index.js';
import { counted, say } from '../../cli/print.js';
import { clusterSource } from '../cluster-source.js';
import { readerOf, type ReadBytes } from '../payload-bytes.js';
import { stepRecord, toJson } from '../json.js';
import { bold, dim, Screen, spaces, STYLE, TONES, wrap, type Line } from '../terminal/screen.js';
import { stepLines } from '../terminal/step-lines.js';
import { paragraph } from '../terminal/timeline-view.js';
import { Timeline, type StepRow } from '../timeline.js';
import { sayDoubts, withScratch, type RerunFlags, type Scratch } from './scratch.js';

/** Only 'different' says anything against the task. */
const EXIT_CODES = { same: 0, different: 1, refused: 2, inconclusive: 3 } as const;
const EXCERPT_BYTES = 80;

export interface VerifyFlags extends RerunFlags {
  readonly at?: number;
  readonly exact?: boolean;
  readonly full?: boolean;
  readonly json?: boolean;
}

interface Side {
  readonly label: string;
  readonly step: StepRow;
  readonly read: ReadBytes;
}

function conclude(screen: Screen, verdict: keyof typeof EXIT_CODES, record: object | false): Promise<void> {
  process.exitCode = EXIT_CODES[verdict];
  return screen.write(record ? `${toJson({ verdict, ...record })}\n` : '');
}

/** Long output is shortened on the screen, perhaps just where it differs. */
async function partingLines(sides: readonly Side[], field: StepDifference['field']): Promise<Line[]> {
  if (field === 'outcome' || sides[0]?.step.action.kind === 'list') return [];
  const readSide = ({ step: { result }, read }: Side): Promise<Buffer> | Buffer => {
    if (result?.kind === 'data') return read(result.data);
    return result?.kind === 'command' && field !== 'data' ? read(result[field]) : Buffer.alloc(0);
  };
  const [first, second] = (await Promise.all(sides.map(async (side) => readSide(side)))) as [Buffer, Buffer];
  if (first.equals(second)) return [];
  let at = 0;
  let lineStart = 0;
  let line = 1;
  for (; first[at] === second[at]; at++) if (first[at] === 0x0a) [line, lineStart] = [line + 1, at + 1];
  const from = Math.max(lineStart, at - EXCERPT_BYTES / 2);
  const excerpt = (bytes: Buffer): string =>
    JSON.stringify(
      bytes
        .subarray(from, from + EXCERPT_BYTES)
        .toString()
        .replace(/\n.*/s, '\n'),
    );
  return [
    [],
    [bold(`They part in line ${line}`)],
    [dim('  recorded  '), { text: excerpt(first), style: STYLE.removed }],
    [dim('  now       '), { text: excerpt(second), style: STYLE.added }],
  ];
}

async function showDifference(
  { client, source, original, name }: Scratch,
  screen: Screen,
  difference: StepDifference,
  flags: VerifyFlags,
): Promise<void> {
  const { step, branchStep, field, recorded, now } = difference;
  const again = new Timeline(await client.trajectory(name));
  const sides: [Side, Side] = [
    { label: 'Recorded', step: original.steps[step - 1]!, read: readerOf(source, original.sandbox) },
    {
      label: 'Now',
      step: again.steps[branchStep - 1]!,
      read: readerOf(clusterSource(client), again.sandbox),
    },
  ];
  if (flags.json) {
    const [recordedStep, rerunStep] = await Promise.all(
      sides.map((side) => stepRecord(side.step, side.read)),
    );
    return conclude(screen, 'different', {
      difference: { step, field, recorded, now },
      recordedStep,
      rerunStep,
    });
  }
  const how =
    field === 'outcome' ? `${now}, where ${recorded} was recorded` : `the same outcome, but other ${field}`;
  const title = {
    text: `Step ${step} of ${original.steps.length} differs`,
    style: `${STYLE.bold};${TONES.bad}`,
  };
  const lines = paragraph([title, { text: `: ${how}.` }], screen.columns);
  const layout = { columns: screen.columns - 2, full: flags.full === true };
  for (const side of sides) {
    const body = await stepLines(side.step, layout, side.read);
    lines.push([], [bold(side.label)]);
    for (const line of body) lines.push([spaces(2), ...line]);
  }
  const parting = await partingLines(sides, field);
  await screen.show([...lines, ...parting.flatMap((line) => wrap(line, screen.columns))]);
  return conclude(screen, 'different', false);
}

async function runAgain(scratch: Scratch, screen: Screen, flags: VerifyFlags): Promise<void> {
  const { at, exact = false, json = false } = flags;
  try {
    const branch = await scratch.branch({ at, exact });
    const { notes, origin } = branch;
    sayDoubts(branch);
    const compared = exact ? 'outcomes, exit codes and output' : 'outcomes and exit codes';
    const text = `: ${counted(origin.step, 'step')} ran again with the same ${compared}.`;
    if (!json) await screen.show(paragraph([{ text: 'Same', style: TONES.good }, { text }], screen.columns));
    await conclude(screen, 'same', json && { steps: origin.step, notes });
  } catch (error) {
    if (!hasCode(error, 'diverged') || !error.details.difference) throw error;
    await showDifference(scratch, screen, error.details.difference as StepDifference, flags);
  }
}

export async function verify(name: string, flags: VerifyFlags): Promise<void> {
  const screen = new Screen();
  try {
    await withScratch(name, flags, (scratch) => runAgain(scratch, screen, flags));
  } catch (error) {
    const data = error instanceof RollboxError ? error.toJSON() : errorData('internal', messageOf(error));
    const refused = error instanceof CallerError;
    if (refused) say(`rollbox: ${data.message}`);
    else
      say(
        `rollbox: the run could not be finished, which says nothing about the task (${data.code}). ${data.message}`,
      );
    await conclude(screen, refused ? 'refused' : 'inconclusive', flags.json === true && { error: data });
  }
}
