import type { CallRecord } from '../../actors/protocol/calls.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import type { BlobReference } from '../../actors/protocol/fields.js';
import type * as rollouts from '../../actors/protocol/rollouts.js';
import { damaged, openExportTables } from './export-open.js';
import { shaped } from './export-shapes.js';
import { listJobs, listRollouts } from './lists.js';
import { CALLS_BLOB, EXPORT_PROJECT } from './schema.js';
import { searchSteps } from './search.js';
import { Damage, decodeStored, isDamage, type Tables } from './tables.js';

interface Attempt {
  readonly rollout: number;
  readonly sequence: number;
  readonly summary: unknown;
  readonly outages: unknown;
}

const sandboxOf = ({ summary }: Attempt): rollouts.RolloutSummary['sandbox'] =>
  shaped<rollouts.RolloutSummary>('summary', decodeStored(summary)).sandbox;

/** Pages may be short, as a node's are. Whatever it gives has been checked for its shape. */
export class ExportReader {
  private constructor(
    private readonly path: string,
    private readonly tables: Tables,
  ) {}

  static async open(path: string): Promise<ExportReader> {
    return new ExportReader(path, await openExportTables(path));
  }

  rollouts(query: rollouts.RolloutQuery): rollouts.Page<rollouts.RolloutSummary> {
    return this.page('summary', () => listRollouts(this.tables, EXPORT_PROJECT, query));
  }

  jobs(query: rollouts.JobQuery): rollouts.Page<rollouts.JobSummary> {
    return this.page('job', () => listJobs(this.tables, EXPORT_PROJECT, query));
  }

  search(query: rollouts.StepQuery): rollouts.Page<rollouts.StepMatch> {
    return this.page('match', () => searchSteps(this.tables, EXPORT_PROJECT, query));
  }

  trajectory(
    name: string,
    { attempt, after, callsExcept }: rollouts.TrajectoryOptions = {},
  ): rollouts.Trajectory {
    return this.guarded(() => {
      const attempts = this.attempts(name);
      const found = attempt == null ? attempts[0] : attempts.find(({ sequence }) => sequence === attempt);
      if (!found) {
        const message = `${JSON.stringify(name)} has no such attempt. Its latest is ${attempts[0]?.sequence}.`;
        throw failure('not-found', message);
      }
      const newer = 'SELECT event FROM events WHERE rollout = ? AND number > ? ORDER BY number';
      const events = this.tables
        .column(newer, found.rollout, after ?? 0)
        .map((stored) => shaped<rollouts.TimedEvent>('event', decodeStored(stored)));
      if (!after && events[0]?.type !== 'created') throw new Damage('a trajectory has no beginning');
      const calls = callsExcept ? this.calls(found, new Set(callsExcept)) : [];
      return {
        ...(calls.length > 0 && { calls }),
        sandbox: sandboxOf(found),
        events,
        cursor: (after ?? 0) + events.length,
        outages: found.outages === null ? [] : shaped('outages', decodeStored(found.outages)),
      };
    });
  }

  *chunks(name: string, id: string, { blob, sizeBytes }: BlobReference): Generator<Uint8Array> {
    const found = this.guarded(() => this.attempts(name).find((attempt) => sandboxOf(attempt).id === id));
    const select = 'SELECT data FROM chunks WHERE rollout = ? AND blob = ? AND number = ?';
    for (let [number, leftBytes] = [0, sizeBytes]; leftBytes > 0; number++) {
      const [data] = this.guarded(() => this.tables.column(select, found?.rollout ?? null, blob, number));
      if (!(data instanceof Uint8Array) || data.length > leftBytes) {
        throw failure(
          'not-found',
          `${this.path} has no blob ${blob} of ${sizeBytes} bytes for ${JSON.stringify(name)}.`,
        );
      }
      leftBytes -= data.length;
      yield data;
    }
  }

  close(): void {
    this.tables.database.close();
  }

  private calls({ rollout }: Attempt, except: ReadonlySet<string>): CallRecord[] {
    return this.tables
      .column('SELECT data FROM chunks WHERE rollout = ? AND blob = ? ORDER BY number', rollout, CALLS_BLOB)
      .map((stored) => shaped<CallRecord>('call', decodeStored(stored)))
      .filter(({ key }) => !except.has(key));
  }

  /** The latest first. */
  private attempts(name: string): Attempt[] {
    const all = this.tables.rows<Attempt>(
      'SELECT * FROM summaries WHERE journal = ? ORDER BY sequence DESC',
      name,
    );
    if (all.length > 0) return all;
    throw failure(
      'not-found',
      `There is no sandbox ${JSON.stringify(name)} in ${this.path}. "rollbox ls --from" lists those that it has.`,
    );
  }

  private page<Row>(shape: 'summary' | 'job' | 'match', read: () => rollouts.Page<Row>): rollouts.Page<Row> {
    return this.guarded(() => {
      const page = read();
      for (const row of page.rows) shaped(shape, row);
      return page;
    });
  }

  private guarded<T>(read: () => T): T {
    try {
      return read();
    } catch (error) {
      throw isDamage(error) ? damaged(this.path, messageOf(error)) : error;
    }
  }
}
