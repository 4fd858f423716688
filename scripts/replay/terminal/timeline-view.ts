// A rollout on the screen: what it is, its rows beside a margin of times and step numbers, and the verdict.
import type { SandboxInfo } from '../../../actors/protocol/info.js';
import { counted } from '../../cli/print.js';
import { showMemory } from '../../cli/values.js';
import { readerOf, type ReadBytes } from '../payload-bytes.js';
import type { Source } from '../source.js';
import { verdictOf } from '../timeline-verdict.js';
import { showFields, showSpan, type Tone } from '../timeline-words.js';
import type { NoteRow, Row, StepRow, Timeline } from '../timeline.js';
import type { Layout } from './blocks.js';
import { callLines } from './call-lines.js';
import {
  bold,
  chain,
  dim,
  spaces,
  TONES,
  wrapWords,
  type Line,
  type Lines,
  type Screen,
  type Span,
} from './screen.js';
import { detailLines, stepLines } from './step-lines.js';

const TIME_COLUMNS = 6;
const NUMBER_COLUMNS_MIN = 3;
const NOTE_CHARACTERS = 600;

/** Later rows are indented, so that only the first can begin at the screen's edge. */
export function paragraph(line: Line, columns: number, lead: Span = { text: '' }): Line[] {
  const indent = Math.max(2, lead.text.length);
  return wrapWords(line, columns - indent).map((row, at) => [at === 0 ? lead : spaces(indent), ...row]);
}

export function statusTone({ status, error }: SandboxInfo): Tone {
  if (error?.blame === 'platform') return 'platform';
  if (error?.blame === 'workload') return 'bad';
  return status === 'stopped' ? 'plain' : status === 'running' ? 'good' : 'warning';
}

export function showReward(reward: number | null): string {
  return reward === null ? '-' : String(Number(reward.toPrecision(4)));
}

export function rewardSpan(reward: number | null): Span {
  return reward === null ? dim('no reward') : bold(`reward ${showReward(reward)}`);
}

export class TimelineView {
  readonly read: ReadBytes;

  constructor(
    readonly screen: Screen,
    source: Source,
    readonly timeline: Timeline,
    private readonly full: boolean,
  ) {
    this.read = readerOf(source, timeline.sandbox);
  }

  get layout(): Layout {
    return { columns: this.screen.columns - this.#marginColumns, full: this.full };
  }

  get #marginColumns(): number {
    return TIME_COLUMNS + 1 + Math.max(NUMBER_COLUMNS_MIN, String(this.timeline.steps.length).length) + 1;
  }

  /** With `atMs`, the first line gets the time since the sandbox's creation, and `mark`. */
  showBeside(lines: Lines, atMs: number | null = null, mark: Span = dim('')): Promise<void> {
    const margin = this.#marginColumns;
    const sinceMs = Math.max(0, (atMs ?? 0) - this.timeline.sandbox.createdAtMs);
    const time = sinceMs < 1000 ? `0.${Math.floor(sinceMs / 100)}s` : showSpan(sinceMs);
    const lead = [
      dim(time.padStart(TIME_COLUMNS)),
      { ...mark, text: `${mark.text} `.padStart(margin - TIME_COLUMNS) },
    ];
    const blank = [spaces(margin)];
    function* indented(): Lines {
      let left = atMs === null ? blank : lead;
      for (const line of lines) {
        yield [...left, ...line];
        left = blank;
      }
    }
    return this.screen.show(indented());
  }

  showHeader(): Promise<void> {
    const { sandbox, created, steps } = this.timeline;
    const { name, status, attempt, endedAtMs, createdAtMs, labels } = sandbox;
    const life = endedAtMs === null ? '' : ` in ${showSpan(endedAtMs - createdAtMs)}`;
    const image = [sandbox.image, ...(created?.options.layers ?? [])]
      .map((of) => of.replace(/^(sha256:\w{12})\w+$/, '$1'))
      .join(' + ');
    const began = `${new Date(createdAtMs).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
    const backend = sandbox.accelerator ? `${sandbox.backend} (${sandbox.accelerator})` : sandbox.backend;
    const facts = [backend, image, counted(sandbox.cpus, 'cpu'), showMemory(sandbox.memoryMb), began];
    const lines: Line[] = [
      [
        bold(name),
        { text: `  ${status}`, style: TONES[statusTone(sandbox)] },
        dim(` · ${counted(steps.length, 'step')}${life}`),
        { text: attempt > 1 ? ` · attempt ${attempt}` : '', style: TONES.warning },
      ],
      [dim(facts.join(' · '))],
      ...(Object.keys(labels).length > 0 ? [[dim(`labels ${showFields(labels)}`)]] : []),
    ];
    return this.screen.show([...lines.flatMap((line) => paragraph(line, this.screen.columns)), []]);
  }

  async showNote({ label, text, tone, atMs, key }: NoteRow): Promise<void> {
    const style = TONES[tone];
    const shown = this.full || text.length <= NOTE_CHARACTERS ? text : `${text.slice(0, NOTE_CHARACTERS)}…`;
    const lines = paragraph(
      [
        { text: `${label}  `, style: tone === 'plain' ? style : `1;${style}` },
        { text: shown, style },
      ],
      this.layout.columns,
    );
    const call = key === undefined ? null : this.timeline.calls.get(key);
    const under = call ? await callLines(call, this.layout, this.read) : [];
    await this.showBeside(chain(lines, under), atMs, { text: tone === 'plain' ? '·' : '●', style });
  }

  async showStep(step: StepRow, withDetails = false): Promise<void> {
    const { layout } = this;
    const lines = await stepLines(step, layout, this.read);
    const details = withDetails ? detailLines(step, layout) : [];
    await this.showBeside(chain(lines, details), step.atMs, { text: String(step.number) });
  }

  showRow(row: Row): Promise<void> {
    return row.type === 'step' ? this.showStep(row) : this.showNote(row);
  }

  /** `earlier` is how each attempt before this one ended. */
  showVerdict(earlier: readonly SandboxInfo[]): Promise<void> {
    const { columns } = this.screen;
    const { reward, headline, tone, findings } = verdictOf(this.timeline);
    const points = [
      ...findings,
      ...earlier.map((of) => ({
        text: `Attempt ${of.attempt} ended as ${of.status} after ${counted(of.stepCount, 'step')}: see --attempt ${of.attempt}.`,
        tone: statusTone(of),
      })),
    ];
    const styleOf = (of: Tone): string | undefined => (of === 'plain' ? undefined : TONES[of]);
    return this.screen.show([
      [],
      ...paragraph([rewardSpan(reward), { text: `  ${headline}`, style: styleOf(tone) }], columns),
      ...points.flatMap(({ text, tone }) =>
        paragraph([{ text }], columns, { text: '  • ', style: TONES[tone] }),
      ),
    ]);
  }
}
