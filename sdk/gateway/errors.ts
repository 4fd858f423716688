// How failures become HTTP answers. Each API has its own form.
import { messageOf, RollboxError } from '../../actors/protocol/errors.js';

/** A refusal that has its own HTTP status. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: Readonly<Record<string, string>> = {},
    /** More fields for the answer's body. */
    readonly fields: Readonly<Record<string, string>> = {},
  ) {
    super(message);
  }
}

export interface ErrorAnswer {
  readonly status: number;
  /** Sent as JSON. */
  readonly body: unknown;
  readonly headers?: Readonly<Record<string, string>>;
}

export type ErrorForm = (error: unknown) => ErrorAnswer;

const STATUSES: Readonly<Record<string, number>> = {
  denied: 401,
  'not-found': 404,
  'file-not-found': 404,
  stopped: 404,
  expired: 404,
  'already-exists': 409,
  quota: 429,
  overloaded: 429,
  unsupported: 501,
  unavailable: 503,
  'store-full': 507,
};

export function statusOf(error: unknown): number {
  if (error instanceof HttpError) return error.status;
  if (!(error instanceof RollboxError)) return 500;
  return STATUSES[error.code] ?? (error.blame === 'platform' ? 500 : 400);
}

/** These APIs have no field for the blame, so the text and two headers carry it. */
export function describe(error: unknown): { message: string; headers: Readonly<Record<string, string>> } {
  if (error instanceof HttpError) return { message: error.message, headers: error.headers };
  const { code, blame } = error instanceof RollboxError ? error : { code: 'internal', blame: 'platform' };
  return {
    message: `${messageOf(error)} [rollbox: ${code}, blame ${blame}]`,
    headers: { 'rollbox-error': code, 'rollbox-blame': blame },
  };
}

/** `{ code: <the status>, message }`, as E2B's control plane and its plain data routes have it. */
export const numberedForm: ErrorForm = (error) => {
  const status = statusOf(error);
  const { message, headers } = describe(error);
  const body = { code: status, message, ...(error instanceof HttpError && error.fields) };
  // Nothing was done, so clients may send it again by themselves.
  return {
    status,
    body,
    headers:
      status === 429 && error instanceof RollboxError && error.retryable
        ? { ...headers, 'retry-after': '1' }
        : headers,
  };
};
