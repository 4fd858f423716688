// Listing sandboxes, and acting on those that a name or labels select. Each action gives how many.
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import { REQUESTS, type Replies } from '../../actors/protocol/operations.js';
import { abandonable } from './abort.js';
import type { Link } from './link.js';
import { Poll } from './poll.js';
import { allPages, askChecked } from './requests.js';
import { askUntilSettled } from './rest.js';
import type { Selector } from './types.js';

const byLabels = REQUESTS['stop-matching'].pick({ labels: true });

function checkSelector(
  selector: Selector,
  call: string,
): { name: string } | { labels: Record<string, string> } {
  const given = typeof selector === 'string' ? { name: selector } : selector;
  const named = typeof given === 'object' && given !== null && 'name' in given;
  return check(named ? REQUESTS.find : byLabels, given, `argument of ${call} (a name, or { labels })`);
}

export async function listSandboxes(
  link: Link,
  query: object,
  signal: AbortSignal | null,
): Promise<SandboxInfo[]> {
  const pages = await allPages((after) => askChecked(link, 'list', { ...query, after }, 'list', { signal }));
  return pages.flatMap(({ sandboxes }) => sandboxes);
}

async function askUntilNoneRemain<O extends `${'stop' | 'pause' | 'wake'}-matching`>(
  link: Link,
  operation: O,
  request: unknown,
  signal: AbortSignal | null,
): Promise<Replies[O][]> {
  const { clock, retryForMs } = link;
  const replies: Replies[O][] = [];
  const poll = new Poll(link);
  for (let fewest = Infinity, progressAtMs = 0; ; await abandonable(poll.again(), signal)) {
    const reply = await askChecked(link, operation, request, operation, { signal });
    const { remaining } = reply;
    replies.push(reply);
    if (remaining === 0) return replies;
    if (remaining < fewest) [fewest, progressAtMs] = [remaining, clock.monotonicMs()];
    if (clock.monotonicMs() - progressAtMs >= retryForMs) {
      const message =
        'Not all sandboxes with these labels could be reached. Check "rollbox status", then call again.';
      throw failure('unavailable', message, { details: { remaining } });
    }
  }
}

export async function stopSelected(
  link: Link,
  selector: Selector,
  signal: AbortSignal | null,
): Promise<number> {
  const request = { ...checkSelector(selector, 'stop'), caller: link.caller };
  if ('name' in request) {
    await askChecked(link, 'stop', request, 'stop', { signal });
    return 1;
  }
  const replies = await askUntilNoneRemain(link, 'stop-matching', request, signal);
  return replies.reduce((sum, reply) => sum + reply.stopped, 0);
}

export async function pauseSelected(
  link: Link,
  selector: Selector,
  signal: AbortSignal | null,
): Promise<number> {
  const { caller, random } = link;
  const request = { ...checkSelector(selector, 'pause'), caller, requestId: random.id() };
  if ('name' in request) {
    const { status } = await askUntilSettled(link, 'pause', request, signal);
    return Number(status === 'paused');
  }
  const replies = await askUntilNoneRemain(link, 'pause-matching', request, signal);
  return replies.at(-1)?.paused ?? 0;
}

export async function wakeSelected(
  link: Link,
  selector: Selector,
  signal: AbortSignal | null,
): Promise<number> {
  const request = { ...checkSelector(selector, 'wake'), caller: link.caller };
  if ('name' in request) {
    const { status } = await askUntilSettled(link, 'wake', request, signal);
    return Number(status === 'running');
  }
  const replies = await askUntilNoneRemain(link, 'wake-matching', request, signal);
  return replies.reduce((sum, reply) => sum + reply.woken, 0);
}

export async function deleteSelected(
  link: Link,
  selector: Selector,
  signal: AbortSignal | null,
): Promise<number> {
  const chosen = checkSelector(selector, 'delete');
  // The index may be behind, so the node checks the labels again as it deletes.
  const requests =
    'name' in chosen
      ? [chosen]
      : (await listSandboxes(link, chosen, signal)).map(({ name }) => ({ name, ...chosen }));
  let deleted = 0;
  for (const request of requests)
    if ((await askChecked(link, 'delete', request, 'delete', { signal })).deleted) deleted++;
  return deleted;
}
