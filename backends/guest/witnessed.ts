// Gives a witness the last word on a step's result, or on an error that would be the workload's.
import type { WorkResult } from '../../actors/ports/backend.js';
import { PlatformError } from '../../actors/protocol/errors.js';
import type { Witness } from './options.js';

/** A platform error stands, since its code may tell the caller what to do next. */
async function rethrow(error: unknown, verdict: Promise<void>): Promise<never> {
  await (error instanceof PlatformError ? verdict.catch(() => {}) : verdict);
  throw error;
}

async function* checked(witness: Witness, chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  try {
    yield* chunks;
  } catch (error) {
    await rethrow(error, witness.check());
  }
  await witness.check();
}

export async function witnessed(witness: Witness, perform: () => Promise<WorkResult>): Promise<WorkResult> {
  witness.begin();
  const result = await perform().catch((error: unknown) => rethrow(error, witness.end()));
  await witness.end();
  return result.kind === 'content' ? { kind: 'content', chunks: checked(witness, result.chunks) } : result;
}
