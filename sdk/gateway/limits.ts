/** The gateway's own bounds. docs/limits.md states them. */
export const GATEWAY_LIMITS = {
  /** A JSON body, where a route names no other bound. */
  jsonBytes: 1024 * 1024,
  /** How long a body may stand still. */
  bodyStallMs: 30_000,
  /** Different credentials in use at once. Each has a connection to NATS. */
  credentials: 1024,
} as const;
