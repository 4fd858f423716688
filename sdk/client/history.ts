// A sandbox's journal, read page by page and folded into steps that people and trainers can read.
import { decode } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import type { StepAccepted } from '../../actors/protocol/events.js';
import { payloadSize } from '../../actors/protocol/fields.js';
import type { Request } from '../../actors/protocol/operations.js';
import type { StepEnd } from '../../actors/protocol/results.js';
import type { Trajectory } from '../../actors/protocol/rollouts.js';
import { historyCall, readCalls } from './calls.js';
import { Channel } from './channel.js';
import type { Link } from './link.js';
import { fetchPayload } from './payloads.js';
import { commandResult } from './results.js';
import { serialOutput } from './screen.js';
import type { History, HistoryStep } from './types.js';

/** A file that was read may have gigabytes. Larger ones than this are named, not fetched. */
const FILE_BYTES_SHOWN = 1024 * 1024;

type Timed<T> = T & { readonly atMs: number };

async function readableStep(
  channel: Channel,
  accepted: Timed<StepAccepted>,
  end: Timed<StepEnd> | null,
  signal: AbortSignal | null,
): Promise<HistoryStep> {
  const { number, key, position, caller, action, atMs } = accepted;
  const result = end?.result;
  let value: HistoryStep['value'] = null;
  if (result?.kind === 'data' && action.kind === 'serial') {
    value = serialOutput(await fetchPayload(channel, result.data, signal));
  } else if (result?.kind === 'data' && action.kind !== 'read' && action.kind !== 'screenshot') {
    value = decode(await fetchPayload(channel, result.data, signal)) as HistoryStep['value'];
  } else if (result?.kind === 'data') {
    const shown = payloadSize(result.data) <= FILE_BYTES_SHOWN;
    value = shown ? await fetchPayload(channel, result.data, signal) : result.data;
  } else if (result?.kind === 'image') value = result.image;
  else if (result?.kind === 'children') value = result.children;
  return {
    number,
    id: key ?? position ?? number,
    caller,
    action,
    acceptedAtMs: atMs,
    finishedAtMs: end?.atMs ?? null,
    result:
      result?.kind === 'command' ? await commandResult(channel, { result, replayed: false }, signal) : null,
    value,
    error: end?.error ?? null,
  };
}

/** How a step ends that is still open when its sandbox does. */
function endOfOpenSteps({ sandbox, events }: Pick<History, 'sandbox' | 'events'>): Timed<StepEnd> | null {
  const ended = events.find((event) => event.type === 'ended');
  if (!ended) return null;
  if (ended.reason !== 'lost') return { atMs: ended.atMs, error: ended.error };
  const message = `Sandbox "${sandbox.name}" was lost while this step was under way. It may or may not have run.`;
  return { atMs: ended.atMs, error: errorData('outcome-unknown', message) };
}

export async function readTrajectory(
  link: Link,
  request: Request<'history'>,
  signal: AbortSignal | null,
  callsExcept?: readonly string[] | null,
): Promise<Trajectory> {
  const events: History['events'][number][] = [];
  let page = await link.ask('history', request, { signal });
  for (;;) {
    for (const { atMs, events: decided } of page.entries) {
      for (const event of decided) events.push({ ...event, atMs });
    }
    if (page.next == null) break;
    // Naming the attempt keeps a restart between two pages from mixing two of them.
    page = await link.ask(
      'history',
      { ...request, attempt: page.sandbox.attempt, after: page.next },
      { signal },
    );
  }
  const { sandbox, cursor, outages, hasCalls } = page;
  const calls = hasCalls && callsExcept ? await readCalls(link, sandbox, callsExcept, signal) : [];
  return {
    sandbox,
    events,
    cursor,
    outages: outages ?? [],
    ...(hasCalls && { hasCalls }),
    ...(calls.length > 0 && { calls }),
  };
}

export async function readHistory(
  link: Link,
  request: Request<'history'>,
  signal: AbortSignal | null,
): Promise<History> {
  const { sandbox, events, calls = [] } = await readTrajectory(link, request, signal, []);
  const ends = new Map<number, Timed<StepEnd>>();
  for (const event of events) if (event.type === 'step-finished') ends.set(event.number, event);
  const lastEnd = endOfOpenSteps({ sandbox, events });
  const channel = new Channel(link, sandbox, null);
  const steps: HistoryStep[] = [];
  for (const event of events) {
    if (event.type !== 'step-accepted') continue;
    steps.push(await readableStep(channel, event, ends.get(event.number) ?? lastEnd, signal));
  }
  return { sandbox, steps, calls: calls.map(historyCall), events };
}
