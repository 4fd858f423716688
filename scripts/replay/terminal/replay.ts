// `rollbox replay`.
import { failure, hasCode } from '../../../actors/protocol/errors.js';
import type { Labels } from '../../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../../actors/protocol/info.js';
import type { Page, RolloutSummary } from '../../../actors/protocol/rollouts.js';
import { counted } from '../../cli/print.js';
import { callRecord, jsonPieces, rolloutJson, stepRecord, toJson } from '../json.js';
import { withSource, type SourceFlags } from '../open-source.js';
import type { Source } from '../source.js';
import { verdictOf } from '../timeline-verdict.js';
import { showFields } from '../timeline-words.js';
import { Timeline, type Row } from '../timeline.js';
import { follow, liveRows } from './follow.js';
import { groupLines } from './group-view.js';
import { bold, dim, Screen } from './screen.js';
import { stateAt, stateLines } from './state-at.js';
import { paragraph, TimelineView } from './timeline-view.js';

export interface ReplayFlags extends SourceFlags {
  readonly attempt?: number;
  readonly full?: boolean;
  readonly step?: number;
  readonly at?: number;
  readonly follow?: boolean;
  readonly label?: Labels;
  readonly json?: boolean;
}

const EARLIER_ATTEMPTS_SHOWN = 3;

async function showGroup(source: Source, screen: Screen, labels: Labels, json: boolean): Promise<void> {
  const rollouts: RolloutSummary[] = [];
  let after: string | null = null;
  do {
    const page: Page<RolloutSummary> = await source.rollouts({ labels, after });
    rollouts.push(...page.rows);
    after = page.next;
  } while (after !== null);
  rollouts.sort((a, b) => a.sandbox.name.localeCompare(b.sandbox.name, 'en', { numeric: true }));
  if (json) return screen.write(`${toJson({ rollouts })}\n`);
  if (rollouts.length === 0)
    throw failure('not-found', `No rollout in ${source.origin} has ${showFields(labels)}.`);
  await screen.show(groupLines(rollouts, screen.columns));
}

/** An export may hold only the latest attempt. */
async function earlierAttempts(source: Source, { name, attempt }: SandboxInfo): Promise<SandboxInfo[]> {
  const earlier: SandboxInfo[] = [];
  for (let number = Math.max(1, attempt - EARLIER_ATTEMPTS_SHOWN); number < attempt; number++) {
    try {
      earlier.push(
        (await source.trajectory(name, { attempt: number, after: Number.MAX_SAFE_INTEGER })).sandbox,
      );
    } catch (error) {
      if (!hasCode(error, 'not-found')) throw error;
    }
  }
  return earlier;
}

async function printPieces(screen: Screen, pieces: Iterable<string> | AsyncIterable<string>): Promise<void> {
  for await (const piece of pieces) {
    if (screen.closed) return;
    await screen.write(piece);
  }
}

function printRecord({ screen, timeline, read }: TimelineView, only: number | undefined): Promise<void> {
  const { sandbox, rows, steps, calls } = timeline;
  const head = { sandbox, verdict: verdictOf(timeline), notes: rows.filter(({ type }) => type === 'note') };
  return printPieces(
    screen,
    rolloutJson(head, { calls, steps: only ? steps.slice(only - 1, only) : steps }, read, '\n'),
  );
}

async function printLiveRecords(source: Source, { screen, timeline, read }: TimelineView): Promise<void> {
  async function recordOf(row: Row): Promise<object> {
    if (row.type === 'step') return { type: 'step', ...(await stepRecord(row, read)) };
    const call = row.key === undefined ? null : timeline.calls.get(row.key);
    return call ? { type: 'call', ...(await callRecord(call, read)) } : row;
  }
  for await (const row of liveRows(source, timeline, screen))
    await printPieces(screen, jsonPieces(await recordOf(row), '', '\n'));
  await screen.write(`${toJson({ type: 'verdict', ...verdictOf(timeline) })}\n`);
}

async function showRollout(source: Source, screen: Screen, name: string, flags: ReplayFlags): Promise<void> {
  const trajectory = await source.trajectory(name, { attempt: flags.attempt, callsExcept: [] });
  const timeline = new Timeline(trajectory);
  const number = flags.step ?? flags.at ?? 0;
  if (number > timeline.steps.length) {
    throw failure(
      'invalid',
      `There is no step ${number}: "${name}" has ${counted(timeline.steps.length, 'step')}.`,
    );
  }
  if (flags.at !== undefined) {
    const state = stateAt(trajectory.events, number);
    if (flags.json) return screen.write(`${toJson(state)}\n`);
    const moment = number === 0 ? 'before its first step' : `at step ${number} of ${timeline.steps.length}`;
    const title = paragraph([bold(name), dim(`  ${moment}`)], screen.columns);
    return screen.show([...title, [], ...stateLines(state, screen.columns)]);
  }
  const step = timeline.steps[number - 1];
  const view = new TimelineView(screen, source, timeline, flags.full === true || step !== undefined);
  if (flags.json) return flags.follow ? printLiveRecords(source, view) : printRecord(view, flags.step);
  if (step) return view.showStep(step, true);
  await view.showHeader();
  if (flags.follow) await follow(source, view);
  else for (const row of timeline.rows) if (!screen.closed) await view.showRow(row);
  await view.showVerdict(await earlierAttempts(source, timeline.sandbox));
}

export async function replay(name: string | undefined, flags: ReplayFlags): Promise<void> {
  const { label, json = false } = flags;
  if (name !== undefined && !label)
    return withSource(flags, (source) => showRollout(source, new Screen(), name, flags));
  if (name === undefined && label)
    return withSource(flags, (source) => showGroup(source, new Screen(), label, json));
  throw failure('invalid', 'Give either a name or --label. "rollbox ls" lists the names.');
}
