import { checkPlain } from '../protocol/check.js';
import { encode } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import type { SandboxEvent } from '../protocol/events.js';
import { LIMITS } from '../protocol/limits.js';
import type { SandboxState } from './state.js';

/** Lays `values` over the sandbox's annotations. Values that it has already record nothing. */
export function decideAnnotate(state: SandboxState, values: Record<string, unknown>): SandboxEvent[] {
  checkPlain(values, 'annotation');
  const after = encode({ ...state.info.annotations, ...values });
  if (after.length > LIMITS.annotationBytes) {
    throw failure(
      'invalid',
      `A sandbox's annotations are at most ${LIMITS.annotationBytes} bytes. Use remember() for large values.`,
    );
  }
  return Buffer.compare(after, encode(state.info.annotations)) === 0 ? [] : [{ type: 'annotated', values }];
}
