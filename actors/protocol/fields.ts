// The pieces that schemas are built from.
import { z } from 'zod';
import { LIMITS } from './limits.js';
import { ID_PATTERN } from './subjects.js';

const LONE_SURROGATE = /\p{Surrogate}/u;

export const id = z.string().regex(ID_PATTERN, 'must be 1 to 64 letters, digits, "-" or "_"');
export const count = z.int().min(0);
export const durationMs = z.number().positive().max(LIMITS.durationMs);
export const waitMs = z.number().min(0).max(LIMITS.waitMs);
export const bytes = z.custom<Uint8Array>((value) => value instanceof Uint8Array, 'must be bytes');

/** Half a surrogate pair has no UTF-8 form, so it would not come back from the journal as it went in. */
export const text = z.string().refine((value) => !LONE_SURROGATE.test(value), 'must be valid Unicode');

/** Text that the kernel takes as a C string. */
export function systemText(bytesMax: number): z.ZodString {
  return text
    .refine((value) => !value.includes('\0'), 'must not contain a NUL character')
    .refine((value) => Buffer.byteLength(value) <= bytesMax, `must be at most ${bytesMax} bytes`);
}

export const name = text.min(1).max(LIMITS.nameChars);
export const key = text.min(1).max(LIMITS.keyChars);
export const path = systemText(LIMITS.pathBytes).min(1);
/** A name or a number, optionally followed by a colon and a group. */
export const user = systemText(256).min(1);

export const labels = z
  .record(text.min(1).max(LIMITS.labelChars), text.max(LIMITS.labelChars))
  .refine((value) => Object.keys(value).length <= LIMITS.labels, `must be at most ${LIMITS.labels} labels`)
  .refine(
    (value) => sizeOf(value) <= 16 * LIMITS.labelChars,
    `must be at most ${16 * LIMITS.labelChars} bytes`,
  );

function sizeOf(map: Record<string, string>): number {
  return Object.entries(map).reduce((sum, entry) => sum + Buffer.byteLength(entry.join('=')) + 1, 0);
}

function variables(value: z.ZodString): z.ZodRecord<z.ZodString, z.ZodString> {
  return z
    .record(text.regex(/^[^=\0]+$/, 'a variable\'s name must not be empty or contain "="'), value)
    .refine((map) => sizeOf(map) <= LIMITS.envBytes, `must be at most ${LIMITS.envBytes} bytes in all`);
}

export const env = variables(systemText(LIMITS.envBytes));
export const secrets = variables(
  systemText(LIMITS.envBytes).refine(
    (value) => Buffer.byteLength(value) >= LIMITS.secretBytesMin,
    `must be at least ${LIMITS.secretBytesMin} bytes, or masking it would garble ordinary output`,
  ),
);

const blob = z.strictObject({
  /** For what a caller uploads, the SHA-256 of the content in hex. */
  blob: z.string().regex(/^[0-9a-f]{64}$/, 'must be a SHA-256 in hex'),
  sizeBytes: count.max(LIMITS.fileBytes),
});

export const payload = z.union(
  [
    bytes.refine(
      (value) => value.length <= LIMITS.inlineBytes,
      `must be sent as a blob when over ${LIMITS.inlineBytes} bytes`,
    ),
    blob,
  ],
  'must be bytes or { blob, sizeBytes }',
);

export type BlobReference = z.infer<typeof blob>;
/** Bytes, inline or in a blob that the sandbox owns. */
export type Payload = Uint8Array | BlobReference;
export type Labels = Readonly<Record<string, string>>;

export function payloadSize(value: Payload): number {
  return value instanceof Uint8Array ? value.length : value.sizeBytes;
}
