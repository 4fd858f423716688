import type { Clock } from '../ports/world.js';
import type { JournalEvent } from '../protocol/events.js';

/** Gives true to stop listening. `events` is empty for a change that no event stands for. */
export type Watcher = (events: readonly JournalEvent[]) => boolean;

/** The requests that wait for one sandbox to change. */
export class Watchers {
  private readonly listening = new Set<Watcher>();

  get empty(): boolean {
    return this.listening.size === 0;
  }

  /** Resolves when `watcher` gives true, or after `waitMs`. */
  add(clock: Clock, waitMs: number, watcher: Watcher): Promise<void> {
    return new Promise((resolve) => {
      const cancel = clock.after(waitMs, () => {
        this.listening.delete(listener);
        resolve();
      });
      const listener: Watcher = (events) => {
        if (!watcher(events)) return false;
        cancel();
        resolve();
        return true;
      };
      this.listening.add(listener);
    });
  }

  tell(events: readonly JournalEvent[]): void {
    for (const listener of this.listening) if (listener(events)) this.listening.delete(listener);
  }
}
