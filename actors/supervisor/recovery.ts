import pLimit from 'p-limit';
import { shardOf, type JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { Copy } from '../runtime/copy.js';
import { detach, persist, within } from '../runtime/patience.js';
import { scanInto } from './scan.js';

/** Journals that are replayed, or ended, at once. */
export const SANDBOXES_AT_ONCE = 32;
/** A scan that has not ended by now is following a busy shard rather than catching up with it. */
const SCAN_MS_MAX = 60_000;

/** Is handed each member once its journal is replayed. */
export type Resume = (copy: Copy, id: string) => Promise<void>;

/** Replays the journals of the members that an earlier daemon left, those that are asked for first. */
export class Recovery {
  private readonly waiting = new Map<JournalKey, { ids: string[]; done: Promise<void> | null }>();
  /** Copies that a scan is filling. */
  private readonly scanned = new Map<JournalKey, Copy>();
  private readonly scannedWhole = new Set<number | null>();
  private readonly known: ReadonlySet<string>;

  constructor(
    private readonly context: Context,
    members: ReadonlyMap<string, JournalKey>,
    private readonly resume: Resume,
  ) {
    this.known = new Set(members.keys());
    for (const [id, key] of members) {
      this.waiting.set(key, { ids: [...(this.waiting.get(key)?.ids ?? []), id], done: null });
    }
  }

  get left(): number {
    return this.waiting.size;
  }

  /** Undefined if the key needs no recovery. */
  of(key: JournalKey): Promise<void> | undefined {
    const entry = this.waiting.get(key);
    if (!entry) return undefined;
    return (entry.done ??= this.replay(key, entry.ids)
      .catch((err: unknown) => this.context.logger.error({ err, key }, 'left a sandbox untouched'))
      .then(() => void this.waiting.delete(key)));
  }

  /** Nothing may be created until this resolves. */
  async all(): Promise<void> {
    await this.removeOrphans();
    const byShard = new Map<number, JournalKey[]>();
    for (const key of this.waiting.keys()) {
      const shard = shardOf(key) as number;
      if (!byShard.get(shard)?.push(key)) byShard.set(shard, [key]);
    }
    const limit = pLimit(SANDBOXES_AT_ONCE);
    await Promise.all(
      [...byShard].map(async ([shard, keys]) => {
        await this.scan(shard, keys);
        await limit.map(keys, (key) => this.of(key));
      }),
    );
  }

  private async scan(shard: number, keys: JournalKey[]): Promise<void> {
    const { context, scanned } = this;
    for (const key of keys)
      if (this.waiting.get(key)?.done === null) scanned.set(key, new Copy(context, key));
    try {
      if (await within(context.clock, SCAN_MS_MAX, scanInto(context, shard, keys, scanned)))
        this.scannedWhole.add(shard);
    } catch (err) {
      context.logger.warn({ err, shard }, 'could not scan a shard; replaying its journals one by one');
    }
  }

  /** What no member accounts for was released, and so has ended. */
  private async removeOrphans(): Promise<void> {
    const { context } = this;
    for (const backend of context.backends) {
      for (const id of await persist(context, 'list sandboxes', () => backend.list())) {
        if (this.known.has(id)) continue;
        context.reached('orphan-removed');
        detach(
          context,
          'remove an orphan',
          persist(context, 'remove an orphan', () => backend.destroy(id)),
        );
      }
    }
  }

  private async replay(key: JournalKey, ids: readonly string[]): Promise<void> {
    const copy = this.scanned.get(key) ?? new Copy(this.context, key);
    this.scanned.delete(key);
    const whole = copy.head > 0 && this.scannedWhole.has(shardOf(key));
    if (!whole) await persist(this.context, 'replay a sandbox', () => copy.catchUp());
    for (const id of ids) await this.resume(copy, id);
  }
}
