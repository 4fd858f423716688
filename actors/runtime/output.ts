// A step's output from an offset: from the guest while it runs, from its recorded result afterwards.
import type { Guest } from '../ports/backend.js';
import { payloadSize, type Payload } from '../protocol/fields.js';
import type { OutputPiece, OutputPieces } from '../protocol/results.js';
import type { Payloads } from './payloads.js';
import { redactorFor, type Redactor } from './redactor.js';

/** Two of these fit in one reply. */
const PIECE_BYTES = 256 * 1024;

export const nothingAt = (offset: number): OutputPiece => ({ offset, data: new Uint8Array() });

/** `kept` is the head and the tail of `sizeBytes` of output. */
export async function recordedPiece(
  payloads: Payloads,
  kept: Payload,
  sizeBytes: number,
  wanted: number,
): Promise<OutputPiece> {
  const droppedBytes = sizeBytes - payloadSize(kept);
  const headBytes = droppedBytes > 0 ? Math.ceil(payloadSize(kept) / 2) : sizeBytes;
  if (wanted < headBytes) {
    const data = await payloads.slice(kept, wanted);
    return { offset: wanted, data: data.subarray(0, Math.min(PIECE_BYTES, headBytes - wanted)) };
  }
  const offset = Math.max(wanted, headBytes + droppedBytes);
  return { offset, data: (await payloads.slice(kept, offset - droppedBytes)).subarray(0, PIECE_BYTES) };
}

/** A secret can begin before a piece, or end after it. What may turn out to be one is held back. */
async function maskPiece(
  piece: OutputPiece,
  redactor: Redactor,
  read: (offset: number) => Promise<OutputPiece>,
): Promise<OutputPiece> {
  if (piece.data.length === 0) return piece;
  const end = piece.offset + piece.data.length;
  const [before, after] = await Promise.all([
    read(Math.max(0, piece.offset - redactor.reachBytes)),
    read(end),
  ]);
  const touches = before.offset + before.data.length >= piece.offset;
  const lead = touches
    ? before.data.subarray(0, Math.max(0, piece.offset - before.offset))
    : new Uint8Array();
  const cuts = { start: lead.length < Math.min(piece.offset, redactor.reachBytes), end: after.offset > end };
  const trail = after.data.subarray(0, cuts.end ? 0 : redactor.reachBytes);
  const raw = Buffer.concat([lead, piece.data, trail]);
  const settled = raw.length - (cuts.end ? 0 : redactor.trailingPart(raw));
  const data = redactor
    .mask(raw, cuts)
    .subarray(lead.length, Math.min(settled, lead.length + piece.data.length));
  return { offset: piece.offset, data };
}

export async function livePieces(
  guest: Guest,
  step: number,
  stdoutOffset: number,
  stderrOffset: number,
  waitMs: number,
): Promise<OutputPieces> {
  const pieces = await guest.output(step, stdoutOffset, stderrOffset, waitMs);
  const redactor = redactorFor(guest.secretValues);
  if (!redactor) return pieces;
  const masked = (stream: keyof OutputPieces): Promise<OutputPiece> =>
    maskPiece(pieces[stream], redactor, async (offset) => {
      const [out, err] = stream === 'stdout' ? [offset, stderrOffset] : [stdoutOffset, offset];
      return (await guest.output(step, out, err, 0))[stream];
    });
  return { stdout: await masked('stdout'), stderr: await masked('stderr') };
}
