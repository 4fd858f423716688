export type Blame = 'caller' | 'workload' | 'platform';

/** Each code's usual blame, and whether the same call may succeed later. */
const CODES = {
  invalid: ['caller', false],
  'not-found': ['caller', false],
  'already-exists': ['caller', false],
  unsupported: ['caller', false],
  diverged: ['caller', false],
  superseded: ['caller', false],
  stopped: ['caller', false],
  expired: ['caller', false],
  quota: ['caller', false],
  denied: ['caller', false],
  /** A step of an image build failed. */
  'build-failed': ['caller', false],
  /** A hosted agent loop gave no result, by a fault of its own. */
  'loop-failed': ['caller', false],
  /** Between the SDK and a node only: upload the blob, then send the step again. */
  'blob-missing': ['caller', true],

  'file-not-found': ['workload', false],
  /** Any other failure of a file call inside the sandbox. `details.errno` names it, as in "ENOSPC". */
  'file-error': ['workload', false],
  /** No process could be started, for a reason inside the sandbox: no shell, no such user, no free process. */
  'cannot-start': ['workload', false],
  /** The sandbox was stopped because it was filling its node's disk. */
  'disk-full': ['workload', false],
  /** The sandbox's files cannot be packed as a layer. */
  'cannot-snapshot': ['workload', false],
  /** The sandbox's own kernel panicked, or it shut itself down. */
  crashed: ['workload', false],
  /** Nothing in the sandbox accepts connections on that port. */
  'port-closed': ['workload', false],
  /** The server in the sandbox reset the connection, or closed it before it had read what was sent. */
  'port-reset': ['workload', false],

  evicted: ['platform', false],
  lost: ['platform', false],
  'outcome-unknown': ['platform', false],
  /** The command was killed because the host, not the sandbox, ran out of memory. */
  'host-memory': ['platform', false],
  /** The node's disk ran out while the step was running. */
  'host-disk': ['platform', false],
  /** The command timed out because the node starved it. */
  stalled: ['platform', false],
  /** The guest gave up a connection because its caller was not heard for too long. */
  'port-lost': ['platform', false],
  'layer-unreadable': ['platform', false],
  'start-failed': ['platform', false],
  /** A child of a fork that could not be made whole. */
  'fork-failed': ['platform', false],
  internal: ['platform', false],
  overloaded: ['platform', true],
  'store-full': ['platform', true],
  unavailable: ['platform', true],
  /** Between the SDK and a node only: ask `details.node`, or any node if that is null. */
  moved: ['platform', true],
} as const satisfies Record<string, readonly [Blame, boolean]>;

export type ErrorCode = keyof typeof CODES;

/** An error as it is sent and stored. A newer node may send codes that this release does not know. */
export interface ErrorData {
  readonly code: ErrorCode | (string & {});
  readonly blame: Blame;
  readonly retryable: boolean;
  readonly message: string;
  readonly details?: Readonly<Record<string, unknown>> | null;
}

export class RollboxError extends Error {
  readonly code: ErrorData['code'];
  readonly blame: Blame;
  readonly retryable: boolean;
  readonly details: Readonly<Record<string, unknown>>;

  constructor(data: ErrorData) {
    super(data.message);
    this.name = new.target.name;
    this.code = data.code;
    this.blame = data.blame;
    this.retryable = data.retryable;
    this.details = data.details ?? {};
  }

  toJSON(): ErrorData {
    const { code, blame, retryable, message, details } = this;
    return { code, blame, retryable, message, details };
  }
}

/** The calling program asked for something wrong. */
export class CallerError extends RollboxError {}
/** What ran in the sandbox caused this. Score it as the model's. */
export class WorkloadError extends RollboxError {}
/** Rollbox or its machines caused this. Never score it as the model's. */
export class PlatformError extends RollboxError {}

export interface ErrorExtras {
  readonly details?: Record<string, unknown>;
  readonly blame?: Blame;
}

export function errorData(code: ErrorCode, message: string, extras: ErrorExtras = {}): ErrorData {
  const [blame, retryable] = CODES[code];
  return { code, blame: extras.blame ?? blame, retryable, message, details: extras.details ?? {} };
}

export function errorFrom(data: ErrorData): RollboxError {
  if (data.blame === 'caller') return new CallerError(data);
  if (data.blame === 'workload') return new WorkloadError(data);
  return new PlatformError(data);
}

/** The value of a reply from one of our own processes. Throws its refusal. */
export function valueIn<T>(reply: { readonly value: T } | { readonly error: ErrorData }): T {
  if ('error' in reply) throw errorFrom(reply.error);
  return reply.value;
}

/** The error to throw for `code`. Its message gives the facts and the next move. */
export function failure(code: ErrorCode, message: string, extras?: ErrorExtras): RollboxError {
  return errorFrom(errorData(code, message, extras));
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is RollboxError & { code: ErrorCode } {
  return error instanceof RollboxError && (codes as string[]).includes(error.code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
