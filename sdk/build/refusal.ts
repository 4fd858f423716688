import { failure, messageOf, RollboxError } from '../../actors/protocol/errors.js';

/** What is wrong with a step. `at` adds where the step is. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly code: 'invalid' | 'unsupported' | 'not-found' = 'invalid',
  ) {
    super(message);
  }
}

/** Makes a refusal, or trouble with this machine's disk, the caller's error at a place such as "Dockerfile:3". */
export function locatedAt(place: string, error: unknown): unknown {
  const details = { place };
  if (error instanceof Refusal) return failure(error.code, `${place}: ${error.message}`, { details });
  if (error instanceof RollboxError || !(error instanceof Error) || !('syscall' in error)) return error;
  const code = (error as NodeJS.ErrnoException).code === 'ENOENT' ? 'not-found' : 'invalid';
  return failure(code, `${place}: ${messageOf(error)}.`, { details });
}

export async function at<T>(place: string, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    throw locatedAt(place, error);
  }
}
