// Which requests are meant for something inside a sandbox, rather than for the node.
import type { IncomingMessage } from 'node:http';

/** Where E2B's own agent listens. The gateway stands in for it. */
export const ENVD_PORT = 49983;

export interface SandboxAddress {
  /** An E2B sandbox's id is its Rollbox name. */
  readonly name: string;
  /** As the caller wrote it, so perhaps no valid port. */
  readonly port: number;
}

/** From the `E2b-Sandbox-Id` and `E2b-Sandbox-Port` headers, or else a host such as `8000-ID.example`. */
export function sandboxAddressOf({ headers }: IncomingMessage): SandboxAddress | null {
  const name = headers['e2b-sandbox-id'];
  if (typeof name === 'string') return { name, port: Number(headers['e2b-sandbox-port'] ?? ENVD_PORT) };
  const [, port, id] = /^(\d{1,5})-([a-z][a-z0-9]{7,})\./.exec(headers.host?.toLowerCase() ?? '') ?? [];
  return id ? { name: id, port: Number(port) } : null;
}
