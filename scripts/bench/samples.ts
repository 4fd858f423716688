// How both sides are timed.
import pLimit from 'p-limit';

export interface Sizes {
  readonly creates: number;
  readonly execs: number;
  readonly burst: number;
  /** Podman commands at once in its burst. */
  readonly podmanConcurrency: number;
}

export interface Latency {
  readonly count: number;
  readonly p50Ms: number;
  readonly p99Ms: number;
}

export interface Figures {
  readonly create: Latency;
  readonly exec: Latency;
  /** Its latencies count from the start of the burst, so they include the wait behind the others. */
  readonly burst: Latency & { readonly perSecond: number };
}

const WARM_UPS = 3;

/** Nearest rank: a percentile is always a time that was measured. */
export function latencyOf(samplesMs: readonly number[]): Latency {
  const sorted = samplesMs.toSorted((a, b) => a - b);
  const rank = (percent: number): number => sorted[Math.ceil((percent * sorted.length) / 100) - 1] ?? NaN;
  return { count: sorted.length, p50Ms: rank(50), p99Ms: rank(99) };
}

/** Times `count` calls one after another. `afterwards` is not timed. */
export async function oneByOne<T>(
  count: number,
  work: () => Promise<T>,
  afterwards?: (made: T) => Promise<unknown>,
): Promise<Latency> {
  const samplesMs: number[] = [];
  for (let index = 0; index < WARM_UPS + count; index++) {
    const startMs = performance.now();
    const made = await work();
    samplesMs.push(performance.now() - startMs);
    await afterwards?.(made);
  }
  return latencyOf(samplesMs.slice(WARM_UPS));
}

export interface Rate extends Latency {
  readonly perSecond: number;
}

/** Keeps `atOnce` calls under way. Each is timed from its own start. */
export async function sustained(
  count: number,
  atOnce: number,
  work: (index: number, lane: number) => Promise<unknown>,
): Promise<Rate> {
  const samplesMs: number[] = [];
  const startMs = performance.now();
  let next = 0;
  const lanes = Array.from({ length: atOnce }, async (_, lane) => {
    while (next < count) {
      const beganMs = performance.now();
      await work(next++, lane);
      samplesMs.push(performance.now() - beganMs);
    }
  });
  await Promise.all(lanes);
  return { ...latencyOf(samplesMs), perSecond: count / ((performance.now() - startMs) / 1000) };
}

export async function inBurst(
  count: number,
  concurrency: number,
  work: () => Promise<unknown>,
): Promise<Figures['burst']> {
  const startMs = performance.now();
  const samplesMs = await pLimit(concurrency).map(Array.from({ length: count }), async () => {
    await work();
    return performance.now() - startMs;
  });
  return { ...latencyOf(samplesMs), perSecond: count / ((performance.now() - startMs) / 1000) };
}
