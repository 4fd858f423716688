// The guest's side of the `port` call: its requests and their one kind of reply. program/ports.c is the other side.
import { createHash } from 'node:crypto';
import { getSystemErrorName } from 'node:util';
import type { PortAnswer, PortCall } from '../../actors/ports/connections.js';
import { PIECE_BYTES_MAX, Writer, type Reader } from './wire.js';

/** The first revision of the guest that has ports. */
export const PORTS_REVISION = 1;

const TYPES = { open: 13, write: 14, read: 15, close: 16, owner: 17 };
const STATUSES = ['connecting', 'open', 'ended', 'refused', 'reset', 'unknown', 'full'] as const;
const ERRNO_MAX = 4095;

const numberOf = (connection: string): number =>
  Number(createHash('sha256').update(connection).digest().readBigUInt64LE() >> 11n);

export function portRequest(call: PortCall): Writer {
  const writer = Writer.request(TYPES[call.kind]).u64(numberOf(call.connection));
  switch (call.kind) {
    case 'open':
      return writer.u32(call.port).u32(Math.ceil(call.waitMs));
    case 'write':
      return writer.u64(call.offset).u32(Math.ceil(call.waitMs)).u8(Number(call.end)).bytes(call.data);
    case 'read':
      return writer.u64(call.offset).u32(Math.ceil(call.waitMs));
    case 'close':
      return writer.u8(Number(call.reset));
  }
}

/** The guest resets all its connections if it last heard of another sandbox, or of none. */
export function ownerRequest(sandboxId: string): Writer {
  return Writer.request(TYPES.owner).bytes(Buffer.from(sandboxId));
}

export function portAnswer(reader: Reader): PortAnswer {
  const status = STATUSES[reader.u8(STATUSES.length - 1)]!;
  const [errno, sentBytes, data] = [reader.u32(ERRNO_MAX), reader.u64(), reader.bytes(PIECE_BYTES_MAX)];
  return { status, errno: errno === 0 ? null : getSystemErrorName(-errno), sentBytes, data };
}
