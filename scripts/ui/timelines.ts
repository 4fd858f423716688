// The timelines that pages are looking at, so that a poll reads only what is new.
import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { encode } from '../../actors/protocol/codec.js';
import type { Source, Trajectory } from '../replay/source.js';
import { Timeline } from '../replay/timeline.js';
import { payloadsOf } from './step-view.js';

/** The least recently used go first. Two always stay, for a comparison. */
const KEPT_BYTES_MAX = 256 * 2 ** 20;
const KEPT_MAX = 128;
const ROW_BYTES = 1024;

export interface Followed {
  readonly timeline: Timeline;
  /** Names this list of changes. */
  readonly epoch: string;
  /** The places in `rows` that were added or replaced, in that order. */
  readonly changes: number[];
}

interface Slot {
  readonly inTurn: ReturnType<typeof pLimit>;
  followed: Followed | null;
  sizeBytes: number;
}

function sizeOf({ rows, calls }: Timeline, index: number): number {
  const row = rows[index]!;
  if (row.type === 'note') return ROW_BYTES + (row.key === undefined ? 0 : encode(calls.get(row.key)).length);
  const inline = payloadsOf(row).map(({ payload }) => (payload instanceof Uint8Array ? payload.length : 0));
  return inline.reduce((sum, length) => sum + length, ROW_BYTES + row.title.length);
}

export class Timelines {
  readonly #slots = new Map<string, Slot>();

  constructor(private readonly source: Source) {}

  /** With all that the source has now. Without `attempt`, the latest. */
  fresh(name: string, attempt: number | null): Promise<Followed> {
    const key = JSON.stringify([name, attempt]);
    const slot = this.#slots.get(key) ?? { inTurn: pLimit(1), followed: null, sizeBytes: 0 };
    this.#slots.delete(key);
    this.#slots.set(key, slot);
    return slot.inTurn(() => this.#refresh(slot, name, attempt)).finally(() => this.#trim());
  }

  /** Asks the source only if that step is not known to have ended. */
  async holding(name: string, attempt: number | null, step: number): Promise<Timeline> {
    for (const { followed } of [...this.#slots.values()].reverse()) {
      const timeline = followed?.timeline;
      const isIt = timeline?.sandbox.name === name && timeline.sandbox.attempt === attempt;
      if (isIt && timeline.steps[step - 1]?.outcome) return timeline;
    }
    return (await this.fresh(name, attempt)).timeline;
  }

  async #refresh(slot: Slot, name: string, attempt: number | null): Promise<Followed> {
    let { followed } = slot;
    const read = (unread = {}): Promise<Trajectory> =>
      this.source.trajectory(name, { attempt, callsExcept: [], ...unread });
    let trajectory = await read(followed?.timeline.unread);
    let changed: Iterable<number>;
    if (followed?.timeline.sandbox.id === trajectory.sandbox.id) {
      changed = new Set(followed.timeline.add(trajectory));
    } else {
      // A new attempt may be graded under the same keys.
      if (followed) trajectory = await read();
      followed = slot.followed = { timeline: new Timeline(trajectory), epoch: randomUUID(), changes: [] };
      slot.sizeBytes = 0;
      changed = followed.timeline.rows.keys();
    }
    for (const index of changed) {
      followed.changes.push(index);
      slot.sizeBytes += sizeOf(followed.timeline, index);
    }
    return followed;
  }

  #trim(): void {
    let sizeBytes = [...this.#slots.values()].reduce((sum, slot) => sum + slot.sizeBytes, 0);
    for (const [key, slot] of this.#slots) {
      if (this.#slots.size <= 2 || (sizeBytes <= KEPT_BYTES_MAX && this.#slots.size <= KEPT_MAX)) return;
      this.#slots.delete(key);
      sizeBytes -= slot.sizeBytes;
    }
  }
}
