import { decode } from '../protocol/codec.js';
import { failure, type RollboxError } from '../protocol/errors.js';
import { LIMITS } from '../protocol/limits.js';

export function bodyOf(data: Uint8Array): unknown {
  if (data.length > LIMITS.requestBytes) {
    throw failure('invalid', `A request is at most ${LIMITS.requestBytes} bytes. Send large data as a file.`);
  }
  try {
    return decode(data);
  } catch {
    throw failure('invalid', 'A request must be one MessagePack map.');
  }
}

export function unknownOperation(name: string, advice = ''): RollboxError {
  return failure('unsupported', `This node has no operation ${JSON.stringify(name)}.${advice}`);
}
