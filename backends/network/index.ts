// Gives any backend's sandboxes a network. docs/network.md has the design.
import type { Backend, Guest, Placement } from '../../actors/ports/backend.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Networks } from './networks.js';

export { Networks } from './networks.js';

export function withNetwork(backend: Backend, networks: Networks): Backend {
  const { kind } = backend;

  /** QEMU needs its tap device to start, and a container has no namespace to link until it runs. */
  async function create(placement: Placement): Promise<Guest> {
    const { id, spec } = placement;
    networks.listen(id, placement);
    if (!spec.network) return backend.create(placement);
    if (kind !== 'container')
      return backend.create({ ...placement, gate: await networks.set(id, kind, spec.network) });
    networks.requireServices(spec.network);
    const guest = await backend.create(placement);
    await networks.set(id, kind, spec.network);
    return guest;
  }

  const additions: Partial<Backend> = {
    create,
    async adopt(placement, openSteps) {
      if (placement.spec.network && !networks.has(placement.id))
        throw failure('lost', 'Its network is gone.');
      networks.listen(placement.id, placement);
      return backend.adopt(placement, openSteps);
    },
    async destroy(id) {
      await backend.destroy(id);
      await networks.remove(id);
    },
    list: async () => [...new Set([...(await backend.list()), ...networks.list(kind)])],
    setNetwork: async (id, rules) => void (await networks.set(id, kind, rules)),
    refusals: (id) => networks.refusals(id),
  };
  return new Proxy(backend, {
    get(target, name) {
      const value: unknown = Reflect.get(Object.hasOwn(additions, name) ? additions : target, name);
      return typeof value === 'function' ? (value.bind(target) as unknown) : value;
    },
  });
}
