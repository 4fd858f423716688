// A job may run more rollouts at once than its project's quota allows. Those that are refused wait for the others.
import { hasCode } from '../../../actors/protocol/errors.js';

const RETRY_MS = 5000;
/** With none of its own rollouts running, a job waits this long for whoever else holds the quota. */
const PATIENCE_MS = 600_000;

export class QuotaWait {
  private running = 0;
  private idleSinceMs = performance.now();
  private told = false;
  private readonly sleepers = new Set<() => void>();

  constructor(
    private readonly warn: (message: string) => void,
    private readonly patienceMs = PATIENCE_MS,
  ) {}

  /** Tries `open` until the quota lets it through. Call `release` once what it gave has been stopped or given up. */
  async admit<T>(open: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        const opened = await open();
        this.running++;
        return opened;
      } catch (error) {
        if (!hasCode(error, 'quota') || !error.retryable) throw error;
        if (this.running === 0 && performance.now() - this.idleSinceMs >= this.patienceMs) throw error;
        if (!this.told) this.warn(`Rollouts are waiting for quota. ${error.message}`);
        this.told = true;
        await this.sleep();
      }
    }
  }

  release(): void {
    if (--this.running === 0) this.idleSinceMs = performance.now();
    const [longestWaiting] = this.sleepers;
    longestWaiting?.();
  }

  private sleep(): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.sleepers.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.min(this.patienceMs, RETRY_MS * (0.5 + Math.random())));
      this.sleepers.add(wake);
    });
  }
}
