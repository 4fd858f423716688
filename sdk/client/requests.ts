// Requests that are no steps: checked before they leave, and abandoned when the caller's signal aborts.
import { check } from '../../actors/protocol/check.js';
import { REQUESTS, type Operation, type Replies, type Request } from '../../actors/protocol/operations.js';
import { abandonable } from './abort.js';
import type { AskOptions, Link } from './link.js';

/** `call` is the method that a refusal of `given` names. */
export function askChecked<O extends Operation>(
  link: Link,
  operation: O,
  given: unknown,
  call: string,
  options: AskOptions,
): Promise<Replies[O]> {
  const request = check(REQUESTS[operation], given, `arguments of ${call}`) as Request<O>;
  return abandonable(link.ask(operation, request, options), options.signal);
}

/** Every page of a list, each asked for with the cursor that the one before gave. */
export async function allPages<P extends { readonly next: string | null }>(
  ask: (after: string | null) => Promise<P>,
): Promise<P[]> {
  const pages: P[] = [];
  let after: string | null = null;
  do {
    const page = await ask(after);
    pages.push(page);
    after = page.next;
  } while (after != null);
  return pages;
}
