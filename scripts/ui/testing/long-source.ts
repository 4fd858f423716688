import type { TimedEvent } from '../../../actors/protocol/rollouts.js';
import type { Source } from '../../replay/source.js';

/** A source in which a rollout's steps are repeated up to `stepCount`, which would take too long to run. */
export function lengthened(source: Source, stepCount: number): Source {
  return {
    origin: source.origin,
    client: null,
    rollouts: (query) => source.rollouts(query),
    jobs: (query) => source.jobs(query),
    search: (query) => source.search(query),
    bytes: (sandbox, payload) => source.bytes(sandbox, payload),
    close: () => source.close(),
    async trajectory(name, options) {
      const real = await source.trajectory(name, options);
      const accepted = real.events.filter((event) => event.type === 'step-accepted');
      const finished = real.events.filter((event) => event.type === 'step-finished');
      const events = Array.from({ length: finished.length && stepCount }, (_, at): TimedEvent[] =>
        [accepted, finished].map((recorded) => ({ ...recorded[at % recorded.length]!, number: at + 1 })),
      );
      return { ...real, events: events.flat() };
    },
  };
}
