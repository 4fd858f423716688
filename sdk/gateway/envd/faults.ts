// Failures in the words of the Connect protocol, chosen by what E2B's clients make of each.
import { hasCode, RollboxError } from '../../../actors/protocol/errors.js';
import { describe, HttpError, type ErrorForm } from '../errors.js';

const STATUSES = {
  invalid_argument: 400,
  failed_precondition: 400,
  unauthenticated: 401,
  permission_denied: 403,
  not_found: 404,
  already_exists: 409,
  aborted: 409,
  resource_exhausted: 429,
  internal: 500,
  unimplemented: 501,
  /** Clients read this as "the sandbox is gone", and JavaScript's as a time-out. Never use it for our faults. */
  unavailable: 502,
  deadline_exceeded: 504,
} as const;
type Code = keyof typeof STATUSES;

export class Fault extends HttpError {
  constructor(
    readonly code: Code,
    message: string,
    status: number = STATUSES[code],
  ) {
    super(status, message);
  }
}

/** Python's client looks for the words "was not found". */
export const gone = (why: string): Fault => new Fault('unavailable', `The sandbox was not found: ${why}`);

const BY_ERRNO: Readonly<Record<string, readonly [Code, status?: number]>> = {
  ENOENT: ['not_found'],
  EACCES: ['permission_denied'],
  EPERM: ['permission_denied'],
  EROFS: ['permission_denied'],
  EINVAL: ['invalid_argument'],
  EISDIR: ['invalid_argument'],
  ENOTDIR: ['invalid_argument'],
  ELOOP: ['invalid_argument'],
  ENAMETOOLONG: ['invalid_argument'],
  ENOSPC: ['failed_precondition', 507],
  EDQUOT: ['failed_precondition', 507],
};

/** For a system call that failed inside the sandbox. */
export function errnoFault(errno: string, message: string): Fault {
  const [code, status] = BY_ERRNO[errno] ?? ['failed_precondition'];
  return new Fault(code, message, status);
}

const BY_STATUS: Readonly<Record<number, Code>> = {
  400: 'invalid_argument',
  401: 'unauthenticated',
  404: 'unimplemented',
  405: 'unimplemented',
  408: 'aborted',
  413: 'invalid_argument',
  429: 'resource_exhausted',
  501: 'unimplemented',
  502: 'unavailable',
};

const BY_CODE: Readonly<Record<string, Code>> = {
  invalid: 'invalid_argument',
  denied: 'unauthenticated',
  unsupported: 'unimplemented',
  overloaded: 'resource_exhausted',
};

function faultOf(error: unknown): Fault {
  const { message } = describe(error);
  if (error instanceof Fault) return error;
  if (error instanceof HttpError)
    return new Fault(BY_STATUS[error.status] ?? 'internal', message, error.status);
  if (!(error instanceof RollboxError)) return new Fault('internal', message);
  const known = BY_CODE[error.code];
  if (known) return new Fault(known, message);
  if (error.blame === 'platform') return new Fault('internal', message);
  // Were it `not_found`, a sandbox that has gone would pass for a file or a process that has.
  if (['not-found', 'stopped', 'expired', 'superseded'].includes(error.code)) return gone(message);
  const { errno = 'EINVAL' } = error.details as { errno?: string };
  if (error.code === 'cannot-start') return errnoFault(errno === 'ENOENT' ? 'EINVAL' : errno, message);
  if (hasCode(error, 'file-error', 'file-not-found')) return errnoFault(errno, message);
  return new Fault('failed_precondition', message);
}

export function connectError(error: unknown): { code: Code; message: string } {
  const { code, message } = faultOf(error);
  return { code, message };
}

export const connectForm: ErrorForm = (error) => ({
  status: faultOf(error).status,
  body: connectError(error),
  headers: describe(error).headers,
});

/** For `/files` and `/health`. */
export const plainForm: ErrorForm = (error) => {
  const { status, message } = faultOf(error);
  return { status, body: { code: status, message }, headers: describe(error).headers };
};
