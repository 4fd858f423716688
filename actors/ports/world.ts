export interface Clock {
  /** Wall time, for what is recorded. Nodes may disagree on it. */
  nowMs(): number;
  /** For durations. It never steps, and means nothing outside this process. */
  monotonicMs(): number;
  /** Calls back once. Returns a function that cancels the call. */
  after(delayMs: number, callback: () => void): () => void;
}

export interface Random {
  /** 16 or more lower-case letters and digits that nobody else draws. */
  id(): string;
  /** In [0, 1). */
  fraction(): number;
}

type Write = (facts: Record<string, unknown>, message: string) => void;

/** A pino logger is one. An error goes in `facts.err`. */
export interface Logger {
  readonly debug: Write;
  readonly info: Write;
  readonly warn: Write;
  readonly error: Write;
}

export const SILENT: Logger = { debug() {}, info() {}, warn() {}, error() {} };

export interface World {
  readonly clock: Clock;
  readonly random: Random;
  readonly logger: Logger;
  /** Told whenever the code takes a rare path, so that a campaign can show that it reached them all. */
  reached(path: RarePath): void;
}

export const RARE_PATHS = [
  'append-in-doubt',
  'append-found-stored',
  'append-conflict',
  'step-replayed',
  'step-joined',
  'step-diverged',
  'worker-fenced',
  'sandbox-adopted',
  'creation-redone',
  'creation-raced',
  'admission-voided',
  'admission-refused',
  'guest-lost',
  'sandbox-expired',
  'sandbox-restarted',
  'queue-overflowed',
  'node-fenced',
  'node-found-itself-fenced',
  'orphan-removed',
  'membership-compacted',
  'store-refused',
  'trajectory-purged',
  'recovered-by-scan',
  'sandbox-paused',
  'sandbox-woken',
  'cache-dropped',
  'memory-paged-out',
  'step-held',
  'sandbox-evicted',
  'capture-redone',
  'fork-resumed',
  'fork-undone',
  'child-orphaned',
  'suspect-spared',
  'take-refused',
] as const;
export type RarePath = (typeof RARE_PATHS)[number];

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}
