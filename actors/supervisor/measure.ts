import type { SandboxActor } from '../runtime/actor.js';
import type { Tenant } from './reclaim-policy.js';

export interface Measured extends Tenant {
  readonly actor: SandboxActor;
}

/** Each live sandbox that its backend can see, with its state as it is once all are measured. */
export async function measureAll(actors: readonly SandboxActor[]): Promise<Measured[]> {
  const measured = await Promise.all(
    [...new Set(actors.map((actor) => actor.backend))].map(async (backend) => {
      const own = actors.filter((actor) => actor.backend === backend);
      const uses = await backend.measure(own.map((actor) => actor.id));
      return own.map((actor, index) => ({ actor, use: uses[index] }));
    }),
  );
  return measured
    .flat()
    .flatMap(({ actor, use }) => (actor.live && use ? [{ actor, state: actor.live, use }] : []));
}
