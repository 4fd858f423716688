// A folder moves as many steps but takes one id: its first step has the call's key or position, and the others
// have keys made from that step's number. So a transfer replays, and resumes when retried, beside any other calls.
import { resolve } from 'node:path';
import { failure, messageOf, RollboxError } from '../../actors/protocol/errors.js';

export function partKey(firstStep: number, index: number): string {
  return `rollbox-transfer/${firstStep}/${index}`;
}

export function remoteChild(folder: string, name: string): string {
  return folder.endsWith('/') ? folder + name : `${folder}/${name}`;
}

/** Resolved at the time of the call, as the working folder may change. */
export function checkLocalPath(path: unknown, call: string): string {
  if (typeof path === 'string' && path !== '' && !path.includes('\0')) return resolve(path);
  throw failure('invalid', `Invalid local path of ${call}: expected text that is not empty and has no NUL.`);
}

/** Trouble with this machine's disk is the caller's: never the workload's, whose `file-not-found` is scored. */
export function localError(error: unknown, call: string): unknown {
  if (error instanceof RollboxError || !(error instanceof Error) || !('syscall' in error)) return error;
  const { code } = error as NodeJS.ErrnoException;
  return failure(
    code === 'ENOENT' ? 'not-found' : 'invalid',
    `${call} failed on this machine: ${messageOf(error)}.`,
    {
      details: { errno: code },
    },
  );
}
