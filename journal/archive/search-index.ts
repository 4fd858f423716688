// Answers questions from a node's search index, once that has caught up with the journal.
import { statSync } from 'node:fs';
import type { Archive, ArchiveOperation } from '../../actors/ports/archive.js';
import type { Logger } from '../../actors/ports/world.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import type { Replies, Request } from '../../actors/protocol/operations.js';
import { Follower, type Followed } from './follower.js';
import { createIndex, openIndex } from './index-file.js';
import { listJobs, listRollouts } from './lists.js';
import { searchSteps } from './search.js';
import { isDamage, type Tables } from './tables.js';

const QUERIES = { rollouts: listRollouts, jobs: listJobs, search: searchSteps };

export interface IndexOptions {
  readonly path: string;
  readonly node: string;
  readonly logger: Logger;
  /** How long a question waits for the index before it is answered with the progress. */
  readonly waitMs?: number;
}

/** Never goes back, and is near the wall clock, so that it means the same to the next process. */
const nowMs = (): number => performance.timeOrigin + performance.now();

export class SearchIndex implements Archive {
  private tables!: Tables;
  private follower!: Follower;
  private inode = 0;
  /** The index holds all that was written before this time. */
  private currentAtMs = -Infinity;
  private round: Promise<void> | null = null;

  constructor(
    private readonly store: Followed,
    private readonly options: IndexOptions,
  ) {
    this.use(openIndex(options.path, store.clusterId));
  }

  get busy(): boolean {
    return this.round !== null;
  }

  async ask<O extends ArchiveOperation>(
    project: string,
    operation: O,
    request: Request<O>,
  ): Promise<Replies[O]> {
    const { node, waitMs = 1000 } = this.options;
    const { asOfMs: given, ...query } = request;
    const asOfMs = Math.min(given ?? Infinity, nowMs());
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<'late'>((resolve) => (timer = setTimeout(resolve, waitMs, 'late')));
    try {
      while (this.currentAtMs < asOfMs) {
        if ((await Promise.race([this.catchUp(), late])) !== 'late') continue;
        return { status: 'indexing', node, asOfMs, ...this.follower.progress };
      }
      return {
        status: 'done',
        node,
        asOfMs,
        page: QUERIES[operation](this.tables, project, query),
      } as Replies[O];
    } catch (error) {
      if (!isDamage(error)) throw error;
      this.discard(error);
      return { status: 'indexing', node, asOfMs, done: 0, total: 0 };
    } finally {
      clearTimeout(timer);
    }
  }

  close(): void {
    this.tables.database.close();
  }

  private use(tables: Tables): void {
    this.tables = tables;
    this.follower = new Follower(tables, this.store, this.options.logger);
    this.inode = statSync(this.options.path).ino;
    this.currentAtMs = -Infinity;
  }

  private discard(cause: unknown): void {
    const { path, logger } = this.options;
    logger.warn({ cause: messageOf(cause) }, 'building the search index anew');
    this.close();
    this.use(createIndex(path, this.store.clusterId));
  }

  /** It goes on when those who asked have left, so that the next question finds the work done. */
  private catchUp(): Promise<void> {
    return (this.round ??= this.follow().finally(() => (this.round = null)));
  }

  private async follow(): Promise<void> {
    if (statSync(this.options.path, { throwIfNoEntry: false })?.ino !== this.inode)
      this.discard('it was deleted');
    const { follower } = this;
    const startedAtMs = nowMs();
    const fresh = this.tables.column('SELECT 1 FROM cursors').length === 0;
    try {
      await follower.catchUp();
      if (follower === this.follower) this.currentAtMs = startedAtMs;
    } catch (error) {
      if (follower !== this.follower) return;
      if (!isDamage(error)) throw error;
      // Else a fault of ours would have it built again and again.
      if (fresh) throw failure('internal', `The search index cannot be built: ${messageOf(error)}.`);
      this.discard(error);
    }
  }
}
