import { decode } from '../../actors/protocol/codec.js';
import { payloadSize, type Payload } from '../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { SerialPiece } from '../../actors/protocol/screen.js';
import type { Source } from './source.js';
import type { StepRow } from './timeline.js';

/** Gives a payload of one attempt, or its first `bytesMax`. By default that is enough for any command's output. */
export type ReadBytes = (payload: Payload, bytesMax?: number) => Promise<Buffer>;

export function readerOf(source: Pick<Source, 'bytes'>, sandbox: SandboxInfo): ReadBytes {
  return async (payload, bytesMax = LIMITS.outputBytes) => {
    const pieces: Uint8Array[] = [];
    let sizeBytes = 0;
    for await (const piece of payload instanceof Uint8Array ? [payload] : source.bytes(sandbox, payload)) {
      pieces.push(piece);
      sizeBytes += piece.length;
      if (sizeBytes >= bytesMax) break;
    }
    return Buffer.concat(pieces, Math.min(sizeBytes, bytesMax));
  };
}

/** The kinds of step whose data is MessagePack. */
const PACKED: ReadonlySet<string> = new Set(['remember', 'list', 'serial']);

/** Undefined for a step whose data is plain bytes, or that has none. */
export async function valueOf({ action, result }: StepRow, read: ReadBytes): Promise<unknown> {
  if (result?.kind !== 'data' || !PACKED.has(action.kind)) return undefined;
  const data = await read(result.data, payloadSize(result.data));
  try {
    const value = decode(data) ?? null;
    // An export may come from anybody.
    return action.kind !== 'serial' || (value as SerialPiece).data instanceof Uint8Array ? value : undefined;
  } catch {
    // A client that speaks the protocol itself may remember any bytes.
    return undefined;
  }
}
