// Work that outlasts a request. It lives in this node's memory only; its caller asks again if that is lost.
import { Commons } from '../projects/commons.js';
import type { ProjectJournal } from '../projects/journal.js';
import { errorData, failure, messageOf, RollboxError } from '../protocol/errors.js';
import { LIMITS } from '../protocol/limits.js';
import type { JobProgress } from '../protocol/operations.js';
import type { Context } from '../runtime/context.js';
import { within } from '../runtime/patience.js';

/** A caller whose reply was lost finds the outcome for this long. */
const OUTCOME_KEPT_MS = 60_000;

export class Jobs {
  private readonly known = new Map<string, Promise<JobProgress<unknown>>>();
  private readonly running = new Commons(LIMITS.imageJobs, () =>
    failure(
      'overloaded',
      `Node ${this.context.node} has too many imports, prefetches and collections under way. Try again later.`,
    ),
  );

  constructor(
    private readonly context: Context,
    private readonly projects: ProjectJournal,
  ) {}

  /** Begins `work` unless a job of the project has this name, and waits up to `waitMs` for its end. */
  async follow<Result>(
    project: string,
    name: string,
    waitMs: number,
    work: () => Promise<Result>,
    outcomeKeptMs = OUTCOME_KEPT_MS,
  ): Promise<JobProgress<Result>> {
    const { clock, node } = this.context;
    const key = `${project} ${name}`;
    let job = this.known.get(key);
    if (!job) {
      const line = this.projects.tree.lineOf(project);
      this.running.take(line);
      job = this.run(work).finally(() => this.running.add(line, -1));
      this.known.set(key, job);
      void job.then(() => clock.after(outcomeKeptMs, () => this.known.delete(key)));
    }
    return (await within(clock, waitMs, job as Promise<JobProgress<Result>>)) ?? { status: 'pending', node };
  }

  private async run<Result>(work: () => Promise<Result>): Promise<JobProgress<Result>> {
    const { logger, node } = this.context;
    try {
      return { status: 'done', result: await work() };
    } catch (err) {
      if (err instanceof RollboxError) return { status: 'failed', error: err.toJSON() };
      logger.error({ err }, 'failed at a job on images');
      const message = `Node ${node} failed: ${messageOf(err)}. Its log has more.`;
      return { status: 'failed', error: errorData('internal', message) };
    }
  }
}
