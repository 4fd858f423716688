// Work that outlasts a request. It lives in this node's memory only; its caller asks again if that is lost.
import { errorData, failure, messageOf, RollboxError } from '../protocol/errors.js';
import { LIMITS } from '../protocol/limits.js';
import type { JobProgress } from '../protocol/operations.js';
import type { Context } from '../runtime/context.js';
import { within } from '../runtime/patience.js';

/** A caller whose reply was lost finds the outcome for this long. */
const OUTCOME_KEPT_MS = 60_000;

export class Jobs {
  private readonly known = new Map<string, Promise<JobProgress<unknown>>>();
  private running = 0;

  constructor(private readonly context: Context) {}

  /** Begins `work` unless a job has this key, and waits up to `waitMs` for its end. */
  async follow<Result>(
    key: string,
    waitMs: number,
    work: () => Promise<Result>,
    outcomeKeptMs = OUTCOME_KEPT_MS,
  ): Promise<JobProgress<Result>> {
    const { clock, node } = this.context;
    let job = this.known.get(key);
    if (!job) {
      if (this.running >= LIMITS.imageJobs) {
        const message = `Node ${node} has ${this.running} imports, prefetches and collections under way. Try again later.`;
        throw failure('overloaded', message);
      }
      job = this.run(work);
      this.known.set(key, job);
      void job.then(() => clock.after(outcomeKeptMs, () => this.known.delete(key)));
    }
    return (await within(clock, waitMs, job as Promise<JobProgress<Result>>)) ?? { status: 'pending', node };
  }

  private async run<Result>(work: () => Promise<Result>): Promise<JobProgress<Result>> {
    const { logger, node } = this.context;
    this.running++;
    try {
      return { status: 'done', result: await work() };
    } catch (err) {
      if (err instanceof RollboxError) return { status: 'failed', error: err.toJSON() };
      logger.error({ err }, 'failed at a job on images');
      const message = `Node ${node} failed: ${messageOf(err)}. Its log has more.`;
      return { status: 'failed', error: errorData('internal', message) };
    } finally {
      this.running--;
    }
  }
}
