import type { Backend, Guest, Placement } from '../../actors/ports/backend.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { Box } from './box.js';
import { SimGuest } from './guest.js';
import type { Machine } from './machine.js';
import type { SimProcess } from './process.js';

const BASE_IMAGE: ResolvedImage = {
  layers: [`sha256:${sha256('base')}`],
  env: {},
  user: 'root',
  workdir: '/',
};

/** One daemon's hold on its machine. Work that a crash cuts short is left half done. */
export class SimBackend implements Backend {
  readonly kind = 'container';
  private readonly busy = new Set<string>();

  constructor(
    private readonly machine: Machine,
    private readonly process: SimProcess,
  ) {}

  resolve(image: string, layers: readonly string[]): Promise<ResolvedImage> {
    this.process.tripwire?.('admission');
    return this.call(null, this.machine.world.costs.guestHopMs, () => {
      const missing = image === 'base' ? layers[0] : image;
      if (missing !== undefined) throw failure('not-found', `There is no image or layer "${missing}".`);
      return BASE_IMAGE;
    });
  }

  create({ id, incarnation, spec, onGone }: Placement): Promise<Guest> {
    const { machine } = this;
    const { world, ledger } = machine;
    if (machine.boxes.has(id)) ledger.misused(`${id} was created over what was left of it`);
    const box = new Box(machine, id, incarnation, spec.env);
    machine.boxes.set(id, box);
    ledger.created(box);
    const fails = world.strikes('backend-failure');
    const queueMs = machine.queueCreation();
    const startMs = world.delayMs(world.costs.createMs);
    const { boots } = machine;
    // It is up before the daemon hears so, and comes up even if the daemon has died meanwhile.
    world.scheduler.after(queueMs + startMs / 2, () => {
      if (!fails && machine.boots === boots && machine.boxes.get(id) === box) box.alive = true;
    });
    return this.call(id, queueMs + startMs, () => {
      if (!box.alive) throw failure('start-failed', 'The sandbox did not start.');
      return new SimGuest(box, this.process, onGone);
    });
  }

  adopt({ id, incarnation, onGone }: Placement, openSteps: readonly number[]): Promise<Guest | null> {
    const { world, boxes } = this.machine;
    return this.call(id, world.delayMs(world.costs.guestHopMs), () => {
      if (world.strikes('backend-failure')) throw new Error('The guest did not answer in time.');
      const box = boxes.get(id);
      if (!box?.alive || box.incarnation !== incarnation) return null;
      for (const number of box.runs?.keys() ?? []) if (!openSteps.includes(number)) box.forget(number);
      return new SimGuest(box, this.process, onGone);
    });
  }

  destroy(id: string): Promise<void> {
    const { world, boxes, ledger } = this.machine;
    const box = boxes.get(id);
    if (box) ledger.destroyed(box);
    box?.end();
    return this.call(id, world.delayMs(world.costs.destroyMs), () => {
      if (world.strikes('backend-failure')) throw new Error('A mount is still busy.');
      boxes.delete(id);
    });
  }

  list(): Promise<string[]> {
    return this.call(null, this.machine.world.costs.guestHopMs, () => [...this.machine.boxes.keys()]);
  }

  private call<T>(id: string | null, delayMs: number, act: () => T): Promise<T> {
    this.machine.world.work.add('backend');
    if (id !== null) {
      if (this.busy.has(id)) this.machine.ledger.misused(`two calls to the backend for ${id} overlap`);
      this.busy.add(id);
      this.process.tripwire?.('write');
    }
    return new Promise((resolve, reject) => {
      this.process.enter(delayMs, () => {
        if (id !== null) this.busy.delete(id);
        try {
          resolve(act());
        } catch (error) {
          reject(error);
        }
      });
    });
  }
}
