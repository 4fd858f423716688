// A live rollout, shown as it goes on. Lines are only ever added, so that it reads the same in a pipe.
import { setTimeout as sleep } from 'node:timers/promises';
import { isBackground } from '../../../actors/protocol/actions.js';
import { messageOf, RollboxError } from '../../../actors/protocol/errors.js';
import { isLive } from '../../../actors/protocol/info.js';
import type { Client } from '../../../sdk/index.js';
import { say } from '../../cli/print.js';
import type { Source } from '../source.js';
import { verdictOf } from '../timeline-verdict.js';
import type { Row, StepRow, Timeline } from '../timeline.js';
import { barred, BARS } from './blocks.js';
import { Pen, splitLines } from './output-lines.js';
import { chain, dim, type Line, type Lines, type Screen } from './screen.js';
import { closingLines, droppedLine, headLines, inputLines, outcomeSpans, resultLines } from './step-lines.js';
import type { TimelineView } from './timeline-view.js';

const POLL_MS = 250;
/** A reward is often annotated just after the stop. */
const REWARD_WAIT_MS = 2000;
/** A line with no end yet is shown once it is this long, or this old. */
const [PENDING_CHARACTERS, PENDING_MS] = [16_384, 1000];

/** The rows so far, and then each that is added or replaced, until the attempt has ended or the reader has left. */
export async function* liveRows(source: Source, timeline: Timeline, screen: Screen): AsyncGenerator<Row> {
  yield* [...timeline.rows];
  const { name, attempt } = timeline.sandbox;
  let rewardDueMs = isLive(timeline.sandbox.status) ? Infinity : 0;
  let away = false;
  while (source.client && !screen.closed && performance.now() < rewardDueMs) {
    await sleep(POLL_MS);
    try {
      const changed = timeline.add(await source.trajectory(name, { attempt, ...timeline.unread }));
      away = false;
      yield* [...new Set(changed)].map((index) => timeline.rows[index] as Row);
    } catch (error) {
      if (!(error instanceof RollboxError && error.retryable)) throw error;
      if (!away) say(`Still trying: ${error.message}`);
      away = true;
    }
    if (isLive(timeline.sandbox.status)) continue;
    if (verdictOf(timeline).reward !== null || 'status' in timeline.sandbox.annotations) return;
    rewardDueMs = Math.min(rewardDueMs, performance.now() + REWARD_WAIT_MS);
  }
}

class Follower {
  /** Steps whose first line is shown. Each has the reading of its output, which gives whether it got to the end. */
  readonly #begun = new Map<number, Promise<boolean> | null>();
  readonly #stop = new AbortController();
  /** The step that the last line on the screen belongs to. */
  #current: number | null = null;

  constructor(
    private readonly view: TimelineView,
    private readonly client: Client | null,
  ) {}

  async show(row: Row): Promise<void> {
    if (row.type === 'step' && this.#begun.has(row.number)) return this.#finish(row);
    if (row.type === 'step' && row.outcome === null) return this.#begin(row);
    this.#current = null;
    await this.view.showRow(row);
  }

  close(): void {
    this.#stop.abort();
  }

  async #begin(step: StepRow): Promise<void> {
    const { view, client } = this;
    const lines = chain(headLines(step, view.layout, []), await inputLines(step, view.layout, view.read));
    this.#current = step.number;
    await view.showBeside(lines, step.atMs, { text: String(step.number) });
    // Reading a background process's output counts as using the sandbox, which would keep it from going idle.
    const streams = client && 'command' in step.action && !isBackground(step.action);
    this.#begun.set(step.number, streams ? this.#stream(client, step) : null);
  }

  async #finish(step: StepRow): Promise<void> {
    const { view } = this;
    const streamed = await this.#begun.get(step.number);
    this.#begun.delete(step.number);
    const output = streamed ? [] : await resultLines(step, view.layout, view.read);
    const end = [dim('└ '), ...(step.outcome === 'done' ? [dim('done ')] : []), ...outcomeSpans(step)];
    await this.#under(step, chain(output, closingLines(step, view.layout), [end]));
  }

  #under(step: StepRow, lines: Lines): Promise<void> {
    if (Array.isArray(lines) && lines.length === 0) return Promise.resolve();
    const resumed = this.#current === step.number ? [] : [[dim(`⋮ step ${step.number} goes on`)]];
    this.#current = step.number;
    return this.view.showBeside(chain(resumed, lines));
  }

  async #stream(client: Client, step: StepRow): Promise<boolean> {
    const { view } = this;
    const start = (name: 'stdout' | 'stderr') => ({
      bar: BARS[name],
      pen: new Pen(),
      pending: '',
      offset: 0,
    });
    const streams = { stdout: start('stdout'), stderr: start('stderr') };
    const take = (from: typeof streams.stdout, length = from.pending.length): Line[] => {
      const lines = [...splitLines(from.pending.slice(0, length))];
      from.pending = from.pending.slice(length);
      return lines.flatMap((line) => barred(from.pen.line(line), from.bar, view.layout.columns));
    };
    const flush = (): Promise<void> => this.#under(step, [...take(streams.stdout), ...take(streams.stderr)]);
    const timer = setTimeout(() => void flush(), PENDING_MS);
    try {
      const chunks = client.output(view.timeline.sandbox, step.number, { signal: this.#stop.signal });
      for await (const { stream, offset, data, text } of chunks) {
        const from = streams[stream];
        const gap = offset > from.offset ? [...take(from), droppedLine(offset - from.offset)] : [];
        from.offset = offset + data.length;
        from.pending += text;
        const whole =
          from.pending.length > PENDING_CHARACTERS ? undefined : from.pending.lastIndexOf('\n') + 1;
        await this.#under(step, [...gap, ...take(from, whole)]);
        timer.refresh();
      }
      await flush();
      return true;
    } catch (error) {
      if (this.#stop.signal.aborted) return false;
      const cause = messageOf(error);
      say(`The live output of step ${step.number} broke off. What is recorded follows at its end. ${cause}`);
      return false;
    } finally {
      clearTimeout(timer);
    }
  }
}

export async function follow(source: Source, view: TimelineView): Promise<void> {
  const follower = new Follower(view, source.client);
  try {
    for await (const row of liveRows(source, view.timeline, view.screen)) await follower.show(row);
  } finally {
    follower.close();
  }
}
