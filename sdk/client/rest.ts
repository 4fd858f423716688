import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Request } from '../../actors/protocol/operations.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { abandonable } from './abort.js';
import type { Link } from './link.js';

/** Pauses or wakes one sandbox, and waits until its node has done so. The node holds each request for a while. */
export async function askUntilSettled<O extends 'pause' | 'wake'>(
  link: Link,
  operation: O,
  request: Request<O>,
  signal: AbortSignal | null,
): Promise<SandboxInfo> {
  const route = { target: ANY_NODE };
  for (;;) {
    const { sandbox, settled } = await abandonable(link.ask(operation, request, { route, signal }), signal);
    if (settled) return sandbox;
  }
}
