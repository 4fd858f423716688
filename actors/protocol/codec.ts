import { createHash } from 'node:crypto';
import { Packr } from 'msgpackr';

// Plain maps only: msgpackr's records, extensions and `undefined` mean nothing to other languages.
const packr = new Packr({
  useRecords: false,
  variableMapSize: true,
  encodeUndefinedAsNil: true,
  int64AsType: 'auto' as 'number',
  structuredClone: false,
});

export function encode(value: unknown): Uint8Array {
  return packr.pack(value);
}

/** Throws on malformed input. Decoded bytes alias `data`. */
export function decode(data: Uint8Array): unknown {
  return packr.unpack(data);
}

export function sha256(data: Uint8Array | string): string {
  return createHash('sha256').update(data).digest('hex');
}
