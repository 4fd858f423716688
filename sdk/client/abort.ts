// Abandoning a wait. However many calls share a signal, it carries one listener of ours, and none afterwards.
type Reject = (reason: unknown) => void;

const waiters = new WeakMap<AbortSignal, Set<Reject>>();

function onAbort(this: AbortSignal): void {
  const rejects = waiters.get(this) ?? [];
  waiters.delete(this);
  for (const reject of rejects) reject(this.reason);
}

/** Settles as `work` does, unless `signal` aborts first. `work` goes on either way, and may fail unheard. */
export function abandonable<T>(work: Promise<T>, signal: AbortSignal | null | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const forget = (): void => {
      const rejects = waiters.get(signal);
      if (!rejects?.delete(reject) || rejects.size > 0) return;
      waiters.delete(signal);
      signal.removeEventListener('abort', onAbort);
    };
    work.finally(forget).then(resolve, reject);
    if (signal.aborted) return reject(signal.reason);
    const rejects = waiters.get(signal);
    if (rejects) return void rejects.add(reject);
    waiters.set(signal, new Set([reject]));
    signal.addEventListener('abort', onAbort, { once: true });
  });
}
