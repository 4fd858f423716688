// A fork step, and the handles on its children.
import type { Child } from '../../actors/protocol/results.js';
import { untilOpen } from './opener.js';
import { resultOf } from './results.js';
import type { Opening } from './sandbox.js';
import { planStep, type Steps } from './steps.js';
import type { ForkOptions, Secrets } from './types.js';

async function openChild(
  steps: Steps,
  step: number,
  { name, id }: Child,
  secrets: Secrets | null,
  signal: AbortSignal | null,
): Promise<Omit<Opening, 'named' | 'resumed'>> {
  const { link, token } = steps;
  if (token === null)
    return { sandbox: (await link.ask('find', { name, id }, { signal })).sandbox, token, secrets };
  // Between seeing the child and taking it, so that a worker which has lost the parent cannot take it from the next.
  const beforeTakeover = (): Promise<unknown> =>
    link.ask('wait', { name: steps.name, id: steps.id, step, token, waitMs: 0 }, { signal });
  const request = { name, id, token, caller: link.caller, secrets };
  return { sandbox: (await untilOpen(link, request, signal, beforeTakeover)).sandbox, token, secrets };
}

/** Children of an unnamed sandbox count as unnamed, unless they are given names. */
export function fork(
  steps: Steps,
  parent: Pick<Opening, 'named' | 'secrets'>,
  count: number,
  options: ForkOptions | undefined,
): Promise<Opening[]> {
  const plan = planStep('fork', { kind: 'fork', count }, options);
  const named = parent.named || options?.names != null;
  return steps.complete(plan, (end) =>
    Promise.all(
      resultOf(end, 'children').children.map(async (child) => ({
        ...(await openChild(steps, end.number, child, parent.secrets, plan.signal)),
        resumed: end.replayed,
        named,
      })),
    ),
  );
}
