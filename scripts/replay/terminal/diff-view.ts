// The aligned steps of two rollouts, one under the other, beside the step numbers of both.
import { diffArrays } from 'diff';
import { counted } from '../../cli/print.js';
import { inputsOf, outputsOf, settingsOf, type Alignment, type Difference, type Pair } from '../align.js';
import { valueOf, type ReadBytes } from '../payload-bytes.js';
import { showValue } from '../timeline-words.js';
import type { StepRow, Timeline } from '../timeline.js';
import { barred, isBinary, remark, type Layout } from './blocks.js';
import { expandTabs } from './output-lines.js';
import { chain, dim, spaces, STYLE, TONES, type Line, type Lines, type Screen, type Span } from './screen.js';
import { headLines, stepLines, valueText } from './step-lines.js';
import { paragraph } from './timeline-view.js';

export interface Side {
  readonly mark: Span;
  readonly timeline: Timeline;
  readonly read: ReadBytes;
}
export type Both<T> = readonly [T, T];

export const MARKS: Both<Span> = [
  { text: 'A', style: '1;34' },
  { text: 'B', style: '1;33' },
];
export const WORDS: Readonly<Record<Difference, string>> = {
  'only-left': 'only A has this step',
  'only-right': 'only B has this step',
  action: 'they did different things',
  outcome: 'the same action ended differently',
  value: 'they remembered different values',
  output: 'the same action gave different output',
};
const CHANGED_ROWS = 6;
const LINE_EDITS_MAX = 1000;
const COMPARED_BYTES = 1024 * 1024;

interface FieldChange {
  readonly field: string;
  readonly left: unknown;
  readonly right: unknown;
}

export function changedFields(left: Record<string, unknown>, right: Record<string, unknown>): FieldChange[] {
  return [...new Set([...Object.keys(left), ...Object.keys(right)])]
    .map((field) => ({ field, left: left[field] ?? null, right: right[field] ?? null }))
    .filter((change) => showValue(change.left) !== showValue(change.right));
}

export function changeLines(changes: readonly FieldChange[], columns: number): Line[] {
  return changes.flatMap(({ field, left, right }) => {
    const values = [MARKS[0], { text: ` ${showValue(left)}  ` }, MARKS[1], { text: ` ${showValue(right)}` }];
    return paragraph([{ text: `${field}  ` }, ...values], columns, { text: '≠ ', style: TONES.warning });
  });
}

/** Only the lines that differ, each behind the letter of its side. */
function changedLines(texts: Both<Buffer>, { columns, full }: Layout): Line[] {
  if (texts[0].equals(texts[1])) return [];
  if (texts.some(isBinary)) return [remark('binary data differs')];
  const linesOf = (text: Buffer): string[] => text.toString().match(/[^\n]*\n|[^\n]+/g) ?? [];
  const [left, right] = [linesOf(texts[0]), linesOf(texts[1])];
  const changes = diffArrays(left, right, { maxEditLength: LINE_EDITS_MAX });
  const only = changes
    ? changes.flatMap(({ added, removed, value }) =>
        added || removed ? [[Number(added), value] as const] : [],
      )
    : [[0, left] as const, [1, right] as const];
  const rows: Line[] = [];
  const room = [0, 1].map(() => (full ? Infinity : CHANGED_ROWS));
  let cut = false;
  for (const [side, lines] of only) {
    const bar = { ...MARKS[side], text: `${MARKS[side]?.text}│ ` };
    for (const line of lines) {
      const text = line.replace(/\n$/, '');
      const rowsMax = room[side] as number;
      const wrapped =
        rowsMax > 0 ? barred([{ text: expandTabs(text.slice(0, rowsMax * columns)) }], bar, columns - 1) : [];
      cut ||= rowsMax === 0 || wrapped.length > rowsMax;
      for (const row of wrapped.slice(0, rowsMax)) rows.push(row);
      room[side] = Math.max(0, rowsMax - wrapped.length);
    }
  }
  return cut ? [...rows, remark('more differs')] : rows;
}

async function contentsOf(step: StepRow, { read }: Side, of: typeof outputsOf): Promise<Buffer[]> {
  const value = of === outputsOf ? await valueOf(step, read) : undefined;
  if (value !== undefined) return [Buffer.from(valueText(step, value))];
  return Promise.all(of(step).map((payload) => read(payload, COMPARED_BYTES)));
}

export class DiffView {
  readonly #numberColumns: number;
  readonly #layout: Layout;

  constructor(
    private readonly screen: Screen,
    private readonly sides: Both<Side>,
    full: boolean,
  ) {
    this.#numberColumns = Math.max(3, ...sides.map(({ timeline }) => String(timeline.steps.length).length));
    this.#layout = { columns: screen.columns - 2 * this.#numberColumns - 4, full };
  }

  async show({ pairs, partsAt }: Alignment): Promise<void> {
    await this.screen.show(this.#beside([[]], ['A', 'B']));
    let hidden = 0;
    const endRun = async (): Promise<void> => {
      if (hidden > 0) await this.screen.show(this.#beside([remark(`${counted(hidden, 'step')} the same`)]));
      hidden = 0;
    };
    for (const [at, pair] of pairs.entries()) {
      if (this.screen.closed) return;
      const nearChange = [at - 1, at, at + 1].some((near) => pairs[near]?.difference);
      if (!nearChange && !this.#layout.full) {
        hidden++;
        continue;
      }
      await endRun();
      if (at === partsAt && pair.difference) {
        const text = `── they part here: ${WORDS[pair.difference]} `.padEnd(
          Math.min(this.screen.columns, 120),
          '─',
        );
        await this.screen.show([[{ text: text.slice(0, this.screen.columns), style: TONES.warning }]]);
      }
      await this.screen.show(await this.#pairLines(pair));
    }
    await endRun();
  }

  *#beside(lines: Lines, numbers: Both<number | string | null> = [null, null], same = false): Lines {
    let lead: Line = MARKS.map(({ style }, side) => ({
      text: String(numbers[side] ?? '').padStart(this.#numberColumns + 1),
      style: same ? STYLE.dim : style,
    }));
    for (const line of lines) {
      yield [...lead, spaces(2), ...line];
      lead = [spaces(2 * this.#numberColumns + 2)];
    }
  }

  async #pairLines({ left, right, difference }: Pair): Promise<Lines> {
    const [a, b] = this.sides;
    const layout = this.#layout;
    const [ours, theirs] = [a.timeline.steps[(left ?? 0) - 1], b.timeline.steps[(right ?? 0) - 1]];
    if (
      !ours ||
      !theirs ||
      difference === 'outcome' ||
      (difference === 'action' && ours.title !== theirs.title)
    ) {
      return chain(
        ours ? this.#beside(await stepLines(ours, layout, a.read), [left, null]) : [],
        theirs ? this.#beside(await stepLines(theirs, layout, b.read), [null, right]) : [],
      );
    }
    const head = headLines(ours, layout);
    if (!difference)
      return this.#beside(
        head.map((line) => line.map(({ text }) => dim(text))),
        [left, right],
        true,
      );
    let lines = changeLines(
      changedFields(settingsOf(ours.action), settingsOf(theirs.action)),
      layout.columns,
    );
    for (const of of [inputsOf, outputsOf]) {
      const [these, those] = [await contentsOf(ours, a, of), await contentsOf(theirs, b, of)];
      for (let at = 0; at < Math.max(these.length, those.length); at++) {
        lines = lines.concat(
          changedLines([these[at] ?? Buffer.alloc(0), those[at] ?? Buffer.alloc(0)], layout),
        );
      }
    }
    if (lines.length === 0) lines = [remark('they differ in a part that is not shown')];
    // Different input may have led to different ends.
    if (difference === 'action' && 'command' in ours.action) {
      return [
        ...this.#beside(head, [left, null]),
        ...this.#beside([...headLines(theirs, layout), ...lines], [null, right]),
      ];
    }
    return this.#beside([...head, ...lines], [left, right]);
  }
}
