// Planted bugs in snapshots, forks and collection.
import { JournalNeeds } from '../../actors/cluster/collect-journals.js';
import { Forks } from '../../actors/cluster/forks.js';
import { Placement } from '../../actors/cluster/placement.js';
import { isCapture } from '../../actors/protocol/actions.js';
import type { StepAccepted } from '../../actors/protocol/events.js';
import { SandboxActor } from '../../actors/runtime/actor.js';
import { forkFailed } from '../../actors/sandbox/fork.js';
import type { Plan } from '../chaos/plan.js';
import { SimImages } from '../world/images.js';
import { LayerStore } from '../world/layers.js';
import { patch, type PlantedBug } from './patch.js';

const forking = (plan: Plan): boolean => plan.forking;
const collecting = (plan: Plan): boolean => plan.episodes.includes('collection');

export const LAYER_BUGS: Record<string, PlantedBug> = {
  'later steps do not wait for a snapshot': {
    caughtBy: 'true-snapshot',
    showsIn: forking,
    plant: () =>
      patch(SandboxActor, 'dispatch', (_actor, dispatch, state, guest) =>
        dispatch(
          { ...state, open: state.open.filter(({ action }: StepAccepted) => !isCapture(action)) },
          guest,
        ),
      ),
  },
  'the children of a failed fork are left alive': {
    caughtBy: 'whole-fork',
    showsIn: forking,
    plant: () => patch(SandboxActor, 'end', async (_actor, end, how) => how === forkFailed || end(how)),
  },
  'a fork is answered before its children are ready': {
    caughtBy: 'whole-fork',
    showsIn: forking,
    plant: () =>
      patch(Forks, 'bear', async (forks, bear, fork, birth) => {
        await forks.place(fork, birth);
        await forks.look(fork, birth);
        const { state } = birth.copy;
        return state ? { name: birth.name, id: state.info.id } : bear(fork, birth);
      }),
  },
  "children start without their parent's changes": {
    caughtBy: 'inheritance',
    showsIn: forking,
    plant: () =>
      patch(Placement, 'issue', (_placement, issue, key, creation) => {
        const { fork } = creation;
        if (!fork) return issue(key, creation);
        const image = { ...fork.spec.image, layers: fork.spec.image.layers.slice(0, 1) };
        return issue(key, { ...creation, fork: { ...fork, spec: { ...fork.spec, image } } });
      }),
  },
  'a collection overlooks the last shard': {
    caughtBy: 'kept-layers',
    showsIn: collecting,
    plant: () =>
      patch(
        JournalNeeds,
        'read',
        async (needs, read, shard) => shard === needs.context.journal.shardCount - 1 || read(shard),
      ),
  },
  'a collection reads the journal only before it condemns': {
    caughtBy: 'kept-layers',
    showsIn: collecting,
    scripts: 'sim/races/collection.test.js',
    plant: () =>
      patch(JournalNeeds, 'catchUp', async (needs, catchUp) => needs.cursors.size > 0 || catchUp()),
  },
  'a collection ignores holds': {
    caughtBy: 'kept-layers',
    showsIn: collecting,
    scripts: 'sim/races/collection.test.js',
    plant: () => patch(LayerStore, 'held', () => ({ layers: [], names: [] })),
  },
  'a hold lifts no condemnation': {
    caughtBy: 'kept-layers',
    showsIn: collecting,
    scripts: 'sim/races/collection.test.js',
    plant: () => patch(LayerStore, 'reprieve', () => {}),
  },
  'holds are never released': {
    caughtBy: 'no-leak',
    showsIn: collecting,
    plant: () => patch(SimImages, 'release', () => {}),
  },
};
