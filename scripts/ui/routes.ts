// What the page can ask for, under /api/. Every route only reads.
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import { payloadSize, type Labels, type Payload } from '../../actors/protocol/fields.js';
import { jobQuery, rolloutQuery, stepQuery } from '../../actors/protocol/rollouts.js';
import { compare } from '../replay/compare.js';
import type { Source } from '../replay/source.js';
import { verdictOf } from '../replay/timeline-verdict.js';
import type { StepRow, Timeline } from '../replay/timeline.js';
import { parseLabel, type About, type RolloutUpdate, type RowView } from './api.js';
import { forkTree } from './forks.js';
import { jobDetail } from './groups.js';
import type { LiveOutput } from './live-output.js';
import type { NodeHistory } from './node-history.js';
import { PNG_BYTES_MAX, pngSize } from './png.js';
import { FULL, PREVIEW, beginningOf, noteViewOf, payloadsOf, viewOf } from './step-view.js';
import { Timelines } from './timelines.js';

type Query = URLSearchParams;

const LIST_ROWS = 100;
const UPDATE_ROWS = 2000;

export class Download {
  constructor(
    readonly headers: Readonly<Record<string, string>>,
    readonly pieces: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  ) {}
}

function required(query: Query, key: string): string {
  const value = query.get(key);
  if (!value) throw failure('invalid', `This link lacks "${key}".`);
  return value;
}

function count(query: Query, key: string): number | null {
  const value = query.get(key);
  if (!value) return null;
  if (!/^\d{1,9}$/.test(value)) throw failure('invalid', `"${key}" must be a whole number.`);
  return Number(value);
}

function labelsOf(query: Query): Labels {
  return Object.fromEntries(
    query.getAll('label').map((pair) => {
      const label = parseLabel(pair);
      if (!label) throw failure('invalid', `Give a label as KEY=VALUE, as in job=run7, not "${pair}".`);
      return label;
    }),
  );
}

function listQuery(query: Query, ...keys: string[]): object {
  const given = [...keys, 'after'].map((key) => [key, query.get(key) || null] as const);
  return { ...Object.fromEntries(given), labels: labelsOf(query), limit: LIST_ROWS };
}

export function routesOf(
  source: Source,
  history: NodeHistory | null,
  output: LiveOutput | null,
): Map<string, (query: Query) => unknown> {
  const timelines = new Timelines(source);

  async function rollout(query: Query): Promise<RolloutUpdate> {
    const { timeline, epoch, changes } = await timelines.fresh(
      required(query, 'name'),
      count(query, 'attempt'),
    );
    const from = query.get('epoch') === epoch ? (count(query, 'seen') ?? 0) : 0;
    const changed = changes.slice(from, from + UPDATE_ROWS);
    const seen = from + changed.length;
    const head = { sandbox: timeline.sandbox, verdict: verdictOf(timeline), more: seen < changes.length };
    const rows = changed.map(async (index): Promise<[number, RowView]> => {
      const row = timeline.rows[index]!;
      return [index, row.type === 'note' ? noteViewOf(row, timeline) : await viewOf(row, PREVIEW, null)];
    });
    return { ...head, epoch, seen, rows: await Promise.all(rows) };
  }

  async function stepOf(query: Query): Promise<{ timeline: Timeline; step: StepRow }> {
    const number = count(query, 'step') ?? 0;
    const timeline = await timelines.holding(required(query, 'name'), count(query, 'attempt'), number);
    const step = timeline.steps[number - 1];
    if (!step) throw failure('not-found', `This rollout has no step ${number}.`);
    return { timeline, step };
  }

  async function partOf(query: Query): Promise<{ payload: Payload; pieces: AsyncIterable<Uint8Array> }> {
    const { timeline, step } = await stepOf(query);
    const payload = payloadsOf(step).find(({ name }) => name === query.get('part'))?.payload;
    if (!payload) throw failure('not-found', `Step ${step.number} has no such part.`);
    return { payload, pieces: source.bytes(timeline.sandbox, payload) };
  }

  return new Map(
    Object.entries({
      about: (): About => ({ origin: source.origin, live: source.client !== null }),
      jobs: (query) => source.jobs(check(jobQuery, listQuery(query, 'by'), 'filter')),
      job: (query) => jobDetail(source, required(query, 'job'), query.get('by') || null),
      rollouts: (query) => {
        const statuses = query.get('status') ? query.getAll('status') : null;
        const given = {
          ...listQuery(query, 'name', 'blame'),
          statuses,
          order: query.get('order') || 'newest',
        };
        return source.rollouts(check(rolloutQuery, given, 'filter'));
      },
      search: (query) =>
        source.search(check(stepQuery, listQuery(query, 'text', 'in', 'outcome', 'blame'), 'search')),
      rollout,
      step: async (query) => {
        const { timeline, step } = await stepOf(query);
        const { sandbox } = timeline;
        const extent = query.has('full') ? FULL : PREVIEW;
        return viewOf(step, extent, (of) => source.bytes(sandbox, of), output?.tailOf(sandbox, step));
      },
      image: async (query) => {
        const { payload, pieces } = await partOf(query);
        const bytes = payloadSize(payload) <= PNG_BYTES_MAX ? await beginningOf(pieces, PNG_BYTES_MAX) : null;
        if (!bytes || !pngSize(bytes)) throw failure('invalid', 'That is not a PNG that this page shows.');
        return new Download({ 'Content-Type': 'image/png' }, [bytes]);
      },
      bytes: async (query) => {
        const { payload, pieces } = await partOf(query);
        const headers = {
          'Content-Type': 'application/octet-stream',
          'Content-Length': String(payloadSize(payload)),
          'Content-Disposition': `attachment; filename="step-${count(query, 'step')}.bin"`,
        };
        return new Download(headers, pieces);
      },
      compare: async (query) => {
        const side = async (key: string): Promise<Timeline> =>
          (await timelines.fresh(required(query, key), count(query, `${key}Attempt`))).timeline;
        return compare(source, await side('a'), await side('b'));
      },
      forks: (query) => forkTree(source, timelines, required(query, 'name'), count(query, 'attempt')),
      nodes: () => {
        if (!history) throw failure('not-found', 'An exported file holds no nodes.');
        return history.read();
      },
    } satisfies Record<string, (query: Query) => unknown>),
  );
}
