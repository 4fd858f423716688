/** The gateway's own bounds. docs/limits.md states them. */
export const GATEWAY_LIMITS = {
  /** A body on E2B's control plane. */
  jsonBytes: 1024 * 1024,
  /** In any JSON body. Parsing and checking cost far more for a value than for a byte. */
  jsonValues: 100_000,
  jsonDepth: 64,
  /** What the bodies of `/run_code` and of E2B's messages take together, until their work has ended. */
  heldBytes: 1024 * 1024 * 1024,
  /** How long one waits for room among them. verl waits 10 s at least. */
  roomWaitMs: 5000,
  /** How long a body may stand still. */
  bodyStallMs: 30_000,
  /** Different credentials in use at once. Each has a connection to NATS. */
  credentials: 1024,
} as const;
