// Lists of rollouts and of jobs.
import { failure } from '../../actors/protocol/errors.js';
import type { Labels } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type {
  JobQuery,
  JobSummary,
  Page,
  RolloutQuery,
  RolloutSummary,
} from '../../actors/protocol/rollouts.js';
import { decodeStored, type Tables } from './tables.js';

/** A page holds at least one row, and no further one once it has this size. */
export const PAGE_BYTES = 512 * 1024;
/** Labels with more rollouts than this count as equally common. */
const COUNTED_MAX = 2000;

export function parseCursor(after: string | null | undefined): bigint | null {
  if (after == null) return null;
  if (/^\d{1,19}$/.test(after) && BigInt(after) < 2n ** 62n) return BigInt(after);
  throw failure('invalid', '"after" must be the "next" of an earlier page.');
}

/** The rollouts `r` of one project that have some labels, walked by the index of the rarest. */
export class Selection {
  readonly values: unknown[] = [];
  /** Order and bound by this, and the walk needs no sorting. */
  readonly id: string;
  readonly from: string;
  private readonly conditions: string[] = [];

  constructor(tables: Tables, project: string, labels: Labels | null | undefined) {
    const count = `SELECT count(*) FROM
      (SELECT 1 FROM labels WHERE project = ? AND name = ? AND value = ? LIMIT ${COUNTED_MAX})`;
    const [rarest, ...others] = Object.entries(labels ?? {})
      .map((label) => ({ label, count: tables.column<number>(count, project, ...label)[0] ?? 0 }))
      .sort((a, b) => a.count - b.count);
    this.id = rarest ? 'l.rollout' : 'r.id';
    this.from = rarest
      ? 'labels l INDEXED BY labels_by_value CROSS JOIN rollouts r ON r.id = l.rollout'
      : 'rollouts r';
    if (rarest) this.and('l.project = ? AND l.name = ? AND l.value = ?', project, ...rarest.label);
    else this.and('r.project = ?', project);
    for (const { label } of others) {
      this.and(
        'EXISTS (SELECT 1 FROM labels o WHERE o.rollout = r.id AND o.name = ? AND o.value = ?)',
        ...label,
      );
    }
  }

  get where(): string {
    return this.conditions.join(' AND ');
  }

  and(condition: string, ...values: unknown[]): void {
    this.conditions.push(condition);
    this.values.push(...values);
  }
}

export function listRollouts(tables: Tables, project: string, query: RolloutQuery): Page<RolloutSummary> {
  const { statuses, blame, name, parentId } = query;
  const newest = query.order === 'newest';
  const limit = query.limit ?? LIMITS.pageRows;
  const after = parseCursor(query.after);
  const selection = new Selection(tables, project, query.labels);
  selection.and('r.latest');
  if (statuses) selection.and('r.status IN (SELECT value FROM json_each(?))', JSON.stringify(statuses));
  if (blame) selection.and('r.blame = ?', blame);
  if (name) selection.and('instr(lower(r.name), lower(?))', name);
  if (parentId) selection.and('r.id IN (SELECT id FROM rollouts WHERE parent_id = ?)', parentId);
  if (after !== null) selection.and(`${selection.id} ${newest ? '<' : '>'} ?`, after);
  const ids = tables.column<number>(
    `SELECT r.id FROM ${selection.from} WHERE ${selection.where}
     ORDER BY ${selection.id} ${newest ? 'DESC' : 'ASC'} LIMIT ?`,
    ...selection.values,
    limit + 1,
  );

  const rows: RolloutSummary[] = [];
  let bytes = 0;
  for (const id of ids) {
    if (rows.length === limit || bytes > PAGE_BYTES) return { rows, next: String(ids[rows.length - 1]) };
    const [stored] = tables.column<Uint8Array>('SELECT summary FROM summaries WHERE rollout = ?', id);
    rows.push(decodeStored(stored) as RolloutSummary);
    bytes += stored!.length;
  }
  return { rows, next: null };
}

type JobRow = Omit<JobSummary, 'blamed'> & JobSummary['blamed'] & { readonly first: number };

export function listJobs(tables: Tables, project: string, query: JobQuery): Page<JobSummary> {
  const limit = query.limit ?? LIMITS.pageRows;
  const selection = new Selection(tables, project, query.labels);
  const found = tables.rows<JobRow>(
    `SELECT j.value, count(*) AS rollouts, sum(r.live) AS live, count(r.reward) AS rewarded,
       avg(r.reward) AS rewardMean, min(r.reward) AS rewardMin, max(r.reward) AS rewardMax,
       sum(r.blame IS 'caller') AS caller, sum(r.blame IS 'workload') AS workload,
       sum(r.blame IS 'platform') AS platform, sum(r.timed_out) AS timedOut,
       min(r.created_at) AS firstAtMs, max(r.last_at) AS lastAtMs, min(r.id) AS first
     FROM ${selection.from} LEFT JOIN labels j ON j.rollout = r.id AND j.name = ?
     WHERE ${selection.where} AND r.latest GROUP BY j.value HAVING first < ? ORDER BY first DESC LIMIT ?`,
    query.by ?? 'job',
    ...selection.values,
    parseCursor(query.after) ?? Number.MAX_SAFE_INTEGER,
    limit + 1,
  );
  return {
    rows: found.slice(0, limit).map(({ first, caller, workload, platform, ...job }) => ({
      ...job,
      blamed: { caller, workload, platform },
    })),
    next: found.length > limit ? String(found[limit - 1]!.first) : null,
  };
}
