// Old servers judge whether a message fits a stream by its headers and body alone, then count its subject and
// framing too. If that takes the stream past its limit they drop its OLDEST message, discard-new or not.
// When the limit and every stored size are multiples of a unit larger than the uncounted part, it cannot happen.
import type { MsgHdrsImpl } from '@nats-io/nats-core';
import { isAtLeast } from '../nats/version.js';
import { LIMIT_UNIT_BYTES } from './layout.js';

/** What the file store adds to a message that has headers. */
const FRAMING_BYTES = 34;
const PAD_LINE_BYTES = 'Pad: 0\r\n'.length;

export function needsPadding(serverVersion: string): boolean {
  return !isAtLeast(serverVersion, '2.10.27');
}

/** Adds the header that rounds the message's stored size up. `unitBytes` divides LIMIT_UNIT_BYTES. */
export function pad(headers: MsgHdrsImpl, subject: string, dataBytes: number, unitBytes: number): void {
  const uncountedBytes = FRAMING_BYTES + subject.length;
  if (uncountedBytes > unitBytes || LIMIT_UNIT_BYTES % unitBytes !== 0) {
    throw new RangeError(`A unit of ${unitBytes} bytes does not protect ${subject}.`);
  }
  const headerBytes = headers.toString().length || 'NATS/1.0\r\n\r\n'.length;
  const sizeBytes = uncountedBytes + headerBytes + PAD_LINE_BYTES + dataBytes;
  headers.set('Pad', '0'.repeat(1 + ((unitBytes - (sizeBytes % unitBytes)) % unitBytes)));
}
