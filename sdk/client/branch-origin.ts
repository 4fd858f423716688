// What a history needs beside its steps: its image, its options and its secrets.
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { Created, Parentage } from '../../actors/protocol/events.js';
import type { Payload } from '../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { SandboxOptions } from '../../actors/protocol/options.js';
import type { TimedEvent, Trajectory, TrajectoryOptions } from '../../actors/protocol/rollouts.js';
import { cannotRepeat, eventsUpTo } from './branch-plan.js';
import type { Link } from './link.js';
import type { Secrets } from './types.js';

/** Where a history is read. A client is one. */
export interface HistorySource {
  /** Throws `not-found`. */
  trajectory(name: string, options?: TrajectoryOptions): Promise<Trajectory>;
  bytes(sandbox: Pick<SandboxInfo, 'name' | 'id'>, payload: Payload): AsyncIterable<Uint8Array>;
}

export function creationOf({ sandbox, events }: Trajectory): Created {
  const created = events.find((event) => event.type === 'created');
  if (created) return created;
  throw failure('invalid', `The history of ${JSON.stringify(sandbox.name)} lacks its beginning.`);
}

/** Null if it is no longer kept. */
async function parentOf(source: HistorySource, { name, id }: Parentage): Promise<Trajectory | null> {
  try {
    let parent = await source.trajectory(name);
    while (parent.sandbox.id !== id && parent.sandbox.attempt > 1)
      parent = await source.trajectory(name, { attempt: parent.sandbox.attempt - 1 });
    return parent.sandbox.id === id ? parent : null;
  } catch (error) {
    if (hasCode(error, 'not-found')) return null;
    throw error;
  }
}

const secretsIn = (events: readonly TimedEvent[]): string[] =>
  events.flatMap((event) => ('secretNames' in event ? event.secretNames : []));

/** A child's own journal names neither the secrets that it inherits nor what its fork carried. */
async function inherited(
  source: HistorySource,
  child: SandboxInfo,
): Promise<{ names: string[]; notes: string[] }> {
  const names: string[] = [];
  const seen = new Set<string>();
  for (let { parent } = child; parent && !seen.has(parent.id);) {
    seen.add(parent.id);
    const history = await parentOf(source, parent);
    const gone = `history of its parent ${JSON.stringify(parent.name)} is not there`;
    if (!history && child.backend === 'microvm')
      throw cannotRepeat(child.name, `the ${gone}, so it may be a fork of memory.`, {
        reason: 'memory-fork',
      });
    if (!history) return { names, notes: [`The ${gone}, so any secrets that it passed on are not known.`] };
    const { step } = parent;
    const fork = history.events.find((event) => event.type === 'step-accepted' && event.number === step);
    if (fork?.type === 'step-accepted' && fork.action.kind === 'fork' && fork.action.carry === 'memory') {
      const reason = `it began with the running processes of ${JSON.stringify(parent.name)}. Branch that instead.`;
      throw cannotRepeat(child.name, reason, { reason: 'memory-fork' });
    }
    names.push(...secretsIn(eventsUpTo(history, { at: step, toTheEnd: !fork })));
    parent = history.sandbox.parent;
  }
  return { names, notes: [] };
}

/** Throws unless `given` has every secret that the sandbox had by the end of `events`. Gives what could not be told. */
export async function requireSecrets(
  source: HistorySource,
  sandbox: SandboxInfo,
  events: readonly TimedEvent[],
  given: Secrets,
): Promise<string[]> {
  const { names, notes } = await inherited(source, sandbox);
  const missing = [...new Set([...names, ...secretsIn(events)])].filter(
    (name) => !Object.hasOwn(given, name),
  );
  if (missing.length === 0) return notes;
  const reason = `it had secrets, whose values are not stored. Supply ${missing.join(', ')}.`;
  throw cannotRepeat(sandbox.name, reason, { reason: 'secrets', secrets: missing });
}

/** The recorded options, with the image by its content, and the limits as the defaults of their day made them. */
export async function restoredOptions(
  link: Link,
  { name, options, spec }: Created,
  signal: AbortSignal | null,
): Promise<SandboxOptions> {
  try {
    const { image } = await link.ask(
      'image-restore',
      { image: { ...spec.image, layers: [...spec.image.layers] } },
      { signal },
    );
    const { backend, cpus, memoryMb, processesMax } = spec;
    return { ...options, backend, cpus, memoryMb, processesMax, image: image.id, layers: null };
  } catch (error) {
    if (!hasCode(error, 'not-found')) throw error;
    const reason =
      `a layer of its image ${JSON.stringify(options.image ?? 'base')} is not in this store. ` +
      'It was collected, or the history is from another cluster or project. Use a node with that store, or import the same image.';
    throw cannotRepeat(name, reason, { reason: 'layers', layers: spec.image.layers });
  }
}
