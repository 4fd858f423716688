// The rollouts that share a label, one row each, and what stands out among them.
import type { RolloutSummary } from '../../../actors/protocol/rollouts.js';
import { counted } from '../../cli/print.js';
import { shellWord } from '../timeline-words.js';
import { bold, dim, spaces, TONES, widthOf, type Line, type Span } from './screen.js';
import { paragraph, showReward, statusTone } from './timeline-view.js';

interface Column {
  readonly head: string;
  readonly cell: (row: RolloutSummary) => Span;
  readonly numeric?: boolean;
  /** The column is left out unless this holds for some row. */
  readonly when?: (row: RolloutSummary) => boolean;
}

const BLAME_STYLES = { platform: TONES.platform, caller: TONES.warning, workload: TONES.bad };

function count(head: string, of: (row: RolloutSummary) => number, style: string): Column {
  return {
    head,
    numeric: true,
    cell: (row) => ({ text: String(of(row)), style: of(row) ? style : TONES.plain }),
  };
}

const COLUMNS: readonly Column[] = [
  { head: 'NAME', cell: ({ sandbox }) => ({ text: sandbox.name }) },
  { head: 'STATUS', cell: ({ sandbox }) => ({ text: sandbox.status, style: TONES[statusTone(sandbox)] }) },
  { head: 'REWARD', numeric: true, cell: ({ reward }) => (reward === null ? dim : bold)(showReward(reward)) },
  { head: 'BLAME', cell: ({ blame }) => (blame ? { text: blame, style: BLAME_STYLES[blame] } : dim('-')) },
  { head: 'STEPS', numeric: true, cell: ({ sandbox }) => ({ text: String(sandbox.stepCount) }) },
  count('TIMEOUTS', (row) => row.timedOut, TONES.bad),
  { ...count('OOM', (row) => row.outOfMemory, TONES.bad), when: (row) => row.outOfMemory > 0 },
  count('TRUNCATED', (row) => row.truncated, TONES.warning),
  count('RESUMED', (row) => row.resumptions, TONES.warning),
  {
    ...count('RESTARTS', (row) => row.sandbox.attempt - 1, TONES.warning),
    when: (row) => row.sandbox.attempt > 1,
  },
];

/** The folders that all names begin with. */
function sharedPrefix(names: readonly string[]): string {
  let prefix = names[0]?.slice(0, names[0].lastIndexOf('/') + 1) ?? '';
  while (!names.every((name) => name.startsWith(prefix) && name !== prefix))
    prefix = prefix.replace(/[^/]*\/$/, '');
  return prefix;
}

function tableLines(rows: readonly RolloutSummary[], screenColumns: number): Line[] {
  const columns = COLUMNS.filter(({ when }) => !when || rows.some(when));
  const cells = [
    columns.map(({ head }) => dim(head)),
    ...rows.map((row) => columns.map(({ cell }) => cell(row))),
  ];
  const measure = (): number[] =>
    columns.map((_, at) => cells.reduce((most, row) => Math.max(most, widthOf([row[at] as Span])), 0));
  const fits = (gap: number): boolean =>
    measure().reduce((sum, width) => sum + width + gap, -gap) <= screenColumns;
  const prefix = fits(1) ? '' : sharedPrefix(rows.map(({ sandbox }) => sandbox.name));
  for (const row of prefix ? cells.slice(1) : [])
    row[0] = { text: (row[0] as Span).text.slice(prefix.length) };
  const [widths, gap] = [measure(), spaces(fits(2) ? 2 : 1)];
  const lines = cells.map((row) =>
    row.flatMap((cell, at) => {
      const padding = spaces((widths[at] as number) - widthOf([cell]));
      return columns[at]?.numeric ? [padding, cell, gap] : [cell, padding, gap];
    }),
  );
  return prefix ? [...paragraph([dim('Under '), bold(prefix)], screenColumns), ...lines] : lines;
}

type Rewarded = RolloutSummary & { readonly reward: number };

function mean(rows: readonly Rewarded[]): string {
  return showReward(rows.reduce((sum, { reward }) => sum + reward, 0) / rows.length);
}

function points(rows: readonly RolloutSummary[], rewarded: readonly Rewarded[]): Span[] {
  const found: Span[] = [];
  const fair = rewarded.filter(({ blame }) => blame !== 'platform' && blame !== 'caller');
  for (const [blame, what] of [
    ['platform', 'The platform failed in'],
    ['caller', 'The task or the program that drives it met an error in'],
  ] as const) {
    const blamed = rows.filter((row) => row.blame === blame);
    const codes = [...new Set(blamed.map(({ errorCode }) => errorCode))].join(', ');
    if (blamed.length > 0)
      found.push({ text: `${what} ${blamed.length} (${codes}).`, style: BLAME_STYLES[blame] });
  }
  if (fair.length > 0 && fair.length < rewarded.length)
    found.push({ text: `Without those, the mean reward is ${mean(fair)}.` });
  const sorted = fair.toSorted((a, b) => b.reward - a.reward);
  const [best, worst] = [sorted[0], sorted.at(-1)];
  if (!best || !worst || best === worst) return found;
  const names = [best, worst].map(({ sandbox }) => shellWord(sandbox.name)).join(' ');
  const text =
    best.reward === worst.reward
      ? `All ${fair.length} with no such fault got ${showReward(best.reward)}.${best.reward > 0 ? '' : ' None shows that the task can be solved.'}`
      : `Best against worst: rollbox diff ${names}`;
  return [...found, { text: found.length > 0 ? text : text.replace(' with no such fault', '') }];
}

export function groupLines(rows: readonly RolloutSummary[], columns: number): Line[] {
  const rewarded = rows.filter((row): row is Rewarded => row.reward !== null);
  const some = rewarded.length < rows.length ? ` over the ${rewarded.length} with one` : '';
  const reward = rewarded.length > 0 ? `mean reward ${mean(rewarded)}${some}` : 'no rewards';
  return [
    ...tableLines(rows, columns),
    [],
    [bold(`${counted(rows.length, 'rollout')}, ${reward}`)],
    ...points(rows, rewarded).flatMap(({ text, style }) =>
      paragraph([{ text }], columns, { text: '  • ', style }),
    ),
  ];
}
