/** Items wait in the order of their arrival within a job, and the jobs take turns. */
export class FairQueue<T> {
  size = 0;
  /** A Map keeps the order of insertion, which is the order of turns. */
  private readonly jobs = new Map<string, Set<T>>();

  push(job: string, item: T): void {
    const items = this.jobs.get(job) ?? new Set();
    this.jobs.set(job, items.add(item));
    this.size++;
  }

  shift(): T | undefined {
    for (const [job, items] of this.jobs) {
      const item = items.values().next().value as T;
      this.remove(job, item);
      if (this.jobs.delete(job)) this.jobs.set(job, items);
      return item;
    }
    return undefined;
  }

  remove(job: string, item: T): boolean {
    const items = this.jobs.get(job);
    if (!items?.delete(item)) return false;
    if (items.size === 0) this.jobs.delete(job);
    this.size--;
    return true;
  }

  /** When the queue is full: the item that should give way to one more of `job`, if another job has far more. */
  victimFor(job: string): T | undefined {
    let longest: Set<T> | undefined;
    for (const items of this.jobs.values()) if (items.size > (longest?.size ?? 0)) longest = items;
    if (!longest || longest.size <= (this.jobs.get(job)?.size ?? 0) + 1) return undefined;
    return longest.values().next().value;
  }
}
