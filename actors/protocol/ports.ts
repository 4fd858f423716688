// The operations that carry a TCP connection to a server inside a sandbox. None is a step.
import { z } from 'zod';
import * as field from './fields.js';

export const PORT_LIMITS = {
  /** Open at once in one sandbox. backends/guest/program/ports.c enforces this and the lease. */
  connections: 256,
  /** A connection that no request names for this long is reset. A pause does not count. */
  leaseMs: 60_000,
  /** One write, or one read. */
  pieceBytes: 256 << 10,
  /** Different port numbers that one sandbox is ever asked for. Each costs an event. */
  numbers: 1024,
} as const;

export const portNumber = z.int().min(1).max(65_535);

/** `connection` is random, and never used for another. */
const connection = { name: field.name, id: field.id, connection: field.id };
const token = field.id.nullish();
const waitMs = field.waitMs.nullish();

export const PORT_REQUESTS = {
  'port-open': z.strictObject({
    ...connection,
    token,
    caller: field.text.max(256).nullish(),
    port: portNumber,
    waitMs,
  }),
  /** Bytes before the connection's own count are repeats. With no data and no `end`, it only renews the lease. */
  'port-write': z.strictObject({
    ...connection,
    token,
    offset: field.count,
    data: field.bytes.refine((data) => data.length <= PORT_LIMITS.pieceBytes, 'is too long'),
    end: z.boolean().nullish(),
    waitMs,
  }),
  /** What lies before `offset` can never be read again. */
  'port-read': z.strictObject({ ...connection, token, offset: field.count, waitMs }),
  'port-close': z.strictObject({ ...connection, reset: z.boolean().nullish() }),
};

export interface PortReplies {
  /** Send it again until it is `open`. */
  'port-open': { readonly open: boolean };
  /** The connection has taken at least this much. Send the rest again, `end` too. */
  'port-write': { readonly offset: number };
  /** `ended`: there is no data, and never will be. */
  'port-read': { readonly data: Uint8Array; readonly ended: boolean };
  'port-close': Record<string, never>;
}
