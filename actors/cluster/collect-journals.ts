// What the journals need of the layer store.
import assert from 'node:assert/strict';
import type { Stored } from '../ports/journal.js';
import { failure } from '../protocol/errors.js';
import type { JournalEvent } from '../protocol/events.js';
import { contentName, idsIn } from '../protocol/images.js';
import type { ResolvedImage } from '../protocol/options.js';
import { CREDENTIALS_KEY, isCallKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { decodeEntry, unreadable } from '../runtime/entries.js';
import { fromStore } from '../runtime/patience.js';

/** Any other event is from a later release, and may name layers. */
const KNOWN_EVENTS: Readonly<Record<JournalEvent['type'], true>> = {
  created: true,
  opened: true,
  ready: true,
  'step-accepted': true,
  captured: true,
  refused: true,
  'step-finished': true,
  'port-opened': true,
  annotated: true,
  'deadline-set': true,
  ended: true,
  paused: true,
  woken: true,
  reclaimed: true,
  held: true,
  'hold-lifted': true,
  voided: true,
  deleted: true,
};

/** Covers every attempt in every project. It only grows, so a purge during a collection frees nothing until the next. */
export class JournalNeeds {
  readonly layers = new Set<string>();
  /** Content names. */
  readonly ids = new Set<string>();
  private readonly cursors = new Map<number, number>();

  constructor(
    private readonly context: Context,
    private readonly ruleOutStaleReads: () => Promise<void>,
  ) {}

  /** Reads all that was stored before this call, or throws. The index is no help: it has only latest attempts. */
  async catchUp(): Promise<void> {
    await this.ruleOutStaleReads();
    for (let shard = 0; shard < this.context.journal.shardCount; shard++) await this.read(shard);
  }

  private async read(shard: number): Promise<void> {
    const { journal } = this.context;
    let cursor = this.cursors.get(shard) ?? 0;
    for (let end = await fromStore(journal.end(shard)); cursor < end;) {
      const page = await fromStore(journal.scan(shard, cursor));
      for (const stored of page) {
        this.note(stored);
        cursor = stored.sequence;
      }
      if (page.length > 0) continue;
      // "No message" is also a server's answer when it cannot read its files. Only a purge is a good reason.
      const endNow = await fromStore(journal.end(shard));
      if (endNow === end)
        throw failure('unavailable', `The journal's shard ${shard} withholds entries. Try again.`);
      end = endNow;
    }
    this.cursors.set(shard, cursor);
  }

  private note(stored: Stored): void {
    if (stored.key === CREDENTIALS_KEY) return;
    // A call that is recorded never runs again.
    if (isCallKey(stored.key)) return;
    try {
      for (const event of decodeEntry<JournalEvent>(stored).events) {
        assert(Object.hasOwn(KNOWN_EVENTS, event.type), `its event "${event.type}" is unknown`);
        if (event.type === 'captured') this.need(event.image);
        if (event.type !== 'created') continue;
        this.need(event.spec.image);
        for (const id of idsIn(event.options)) this.ids.add(id);
      }
    } catch (error) {
      throw unreadable(stored, error);
    }
  }

  private need(image: ResolvedImage): void {
    for (const layer of image.layers) this.layers.add(layer);
    this.ids.add(contentName(image));
  }
}
