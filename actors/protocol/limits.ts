const KiB = 1024;
const MiB = 1024 * KiB;
const GiB = 1024 * MiB;
const HOUR_MS = 3_600_000;

/** Every bound that a caller can meet. docs/limits.md states them. */
export const LIMITS = {
  /** One encoded request. Leaves room, under NATS's 1 MiB, for what the journal wraps around it. */
  requestBytes: 900 * KiB,
  /** Bytes up to this size travel inside a message. Larger ones are blobs. */
  inlineBytes: 64 * KiB,
  /** Every chunk of a blob but the last has exactly this size. */
  chunkBytes: 512 * KiB,
  nameChars: 1024,
  keyChars: 1024,
  pathBytes: 4095,
  /** A script, or all the words of an argv array. */
  commandBytes: 512 * KiB,
  /** All the names and values of `env`, and again of `secrets`. */
  envBytes: 120 * KiB,
  /** Shorter secrets would mask ordinary output. */
  secretBytesMin: 4,
  shellInitBytes: 120 * KiB,
  labels: 64,
  labelChars: 1024,
  layers: 128,
  /** Entries of a network's `allow`, and again of its `deny`. */
  networkEntries: 256,
  /** Different things that one sandbox's refused attempts are counted under. */
  refusedTargets: 64,
  /** After this many records of refused attempts, further ones are made only when a step ends. */
  refusalEvents: 1000,
  /** Images in one prefetch. */
  prefetchNames: 10_000,
  /** Imports, prefetches and collections under way on one node. */
  imageJobs: 10_000,
  /** Files that one comparison of images lists. */
  changes: 100_000,
  /** Children of one fork. */
  children: 256,
  /** All the annotations of one sandbox, encoded. */
  annotationBytes: 64 * KiB,
  /** How deep values nest in annotations and in `remember`. */
  nesting: 64,
  /** The highest `outputBytesMax`, for each of the two streams. */
  outputBytes: 64 * MiB,
  fileBytes: 2 * GiB,
  rememberedBytes: 64 * MiB,
  listEntries: 100_000,
  steps: 100_000,
  /** What one sandbox may store in events and blobs. */
  journalBytes: 4 * GiB,
  /** Steps under way in one sandbox, apart from background ones. Further ones wait in the SDK. */
  openSteps: 256,
  /** Background processes and terminals alive in one sandbox. */
  backgroundSteps: 256,
  /** Workers that may take over one sandbox name, and attempts under it. */
  workers: 10_000,
  attempts: 1000,
  durationMs: 30 * 24 * HOUR_MS,
  /** The longest that a node holds a request before it answers "not yet". */
  waitMs: 30_000,
  pageRows: 200,
  /** A search looks through this much of the beginning, and of the end, of each output, file or value. */
  searchedEndBytes: 16 * KiB,
} as const;

export const DEFAULTS = {
  backend: 'container',
  image: 'base',
  cpus: 1,
  memoryMb: 1024,
  processesMax: 1024,
  idleTimeoutMs: 24 * HOUR_MS,
  lifetimeMs: LIMITS.durationMs,
  pausedTimeoutMs: 7 * 24 * HOUR_MS,
  priority: 'latency-sensitive',
  /** For `exec` and `shell`. Background processes and terminals have no limit unless given one. */
  timeoutMs: 600_000,
  outputBytesMax: 1 * MiB,
  project: 'default',
} as const;
