// Whether a step ended the second time as it did the first.
import { createHash } from 'node:crypto';
import type { Payload } from '../../actors/protocol/fields.js';
import type { StepEnd } from '../../actors/protocol/results.js';

export interface StepDifference {
  /** The step's number in the original. */
  readonly step: number;
  /** Its number in the branch, which is the same unless other steps came between. */
  readonly branchStep: number;
  /** 'data' is what a `read` or a `list` gave. */
  readonly field: 'outcome' | 'stdout' | 'stderr' | 'data';
  /** As in "exit 1", "timed-out", "file-not-found" or "12 bytes, SHA-256 …". */
  readonly recorded: string;
  readonly now: string;
}

export interface Side {
  /** Null if it has not ended. */
  readonly end: StepEnd | null;
  readonly bytes: (payload: Payload) => AsyncIterable<Uint8Array>;
}

function outcomeOf(end: StepEnd | null): string {
  if (!end) return 'still running';
  const { result, error } = end;
  if (error)
    return typeof error.details?.errno === 'string' ? `${error.code} ${error.details.errno}` : error.code;
  if (result?.kind !== 'command') return 'done';
  if (result.outcome === 'exited') return `exit ${result.exitCode}`;
  return result.outcome === 'signaled' ? `signaled ${result.signal}` : result.outcome;
}

async function outputOf({ end, bytes }: Side, field: 'stdout' | 'stderr' | 'data'): Promise<string | null> {
  const result = end?.result;
  let payload: Payload;
  let sizeBytes = 0;
  if (field === 'data' && result?.kind === 'data') payload = result.data;
  else if (field !== 'data' && result?.kind === 'command') payload = result[field];
  else return null;
  const hash = createHash('sha256');
  for await (const piece of bytes(payload)) {
    hash.update(piece);
    sizeBytes += piece.length;
  }
  // What the output limit dropped can only be compared by its size.
  if (field !== 'data' && result.kind === 'command') sizeBytes = result[`${field}SizeBytes`];
  return `${sizeBytes} bytes, SHA-256 ${hash.digest('hex')}`;
}

export async function differenceOf(
  first: Side,
  second: Side,
  exact: boolean,
): Promise<Omit<StepDifference, 'step' | 'branchStep'> | null> {
  const [recorded, now] = [outcomeOf(first.end), outcomeOf(second.end)];
  if (recorded !== now) return { field: 'outcome', recorded, now };
  for (const field of exact ? (['stdout', 'stderr', 'data'] as const) : []) {
    const [recorded, now] = await Promise.all([outputOf(first, field), outputOf(second, field)]);
    if (recorded !== now) return { field, recorded: recorded ?? 'nothing', now: now ?? 'nothing' };
  }
  return null;
}
