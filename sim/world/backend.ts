import type { Backend, DiskUse, Guest, Placement } from '../../actors/ports/backend.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Reclaimable } from '../../actors/protocol/events.js';
import { stackOf } from '../../actors/protocol/images.js';
import type { Use } from '../../actors/protocol/info.js';
import type { NetworkRules } from '../../actors/protocol/network.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { Box } from './box.js';
import { SimGuest } from './guest.js';
import { SimImages } from './images.js';
import { BASE_IMAGE } from './layers.js';
import type { RestCall } from './ledger.js';
import type { Machine } from './machine.js';
import type { SimProcess } from './process.js';

/** One daemon's hold on its machine. Work that a crash cuts short is left half done. */
export class SimBackend implements Backend {
  readonly kind = 'container';
  private readonly busy = new Set<string>();

  constructor(
    private readonly machine: Machine,
    private readonly process: SimProcess,
    private readonly images = new SimImages(machine.world, process),
  ) {}

  resolve(image: string, layers: readonly string[]): Promise<ResolvedImage> {
    this.process.tripwire?.('admission');
    if (image !== 'base' || layers.length > 0) return this.compose([image, ...layers]);
    return this.call(null, this.machine.world.costs.guestHopMs, () => BASE_IMAGE);
  }

  create({ id, incarnation, spec, onGone }: Placement): Promise<Guest> {
    const { machine } = this;
    const { world, ledger } = machine;
    if (machine.boxes.has(id)) ledger.misused(`${id} was created over what was left of it`);
    const box = new Box(machine, id, incarnation, spec);
    box.network = spec.network ?? null;
    machine.boxes.set(id, box);
    ledger.created(box);
    const unreadable =
      spec.image.layers.length > 1 && !(world.layers.up && world.layers.has(spec.image.layers));
    const fails = world.strikes('backend-failure') || unreadable;
    const queueMs = machine.queueCreation();
    const startMs = world.delayMs(world.costs.createMs);
    const { boots } = machine;
    // It is up before the daemon hears so, and comes up even if the daemon has died meanwhile.
    world.scheduler.after(queueMs + startMs / 2, () => {
      if (fails || machine.boots !== boots || machine.boxes.get(id) !== box) return;
      box.alive = true;
      box.unpack(world.layers.topOf(spec.image));
      machine.memory.touch(box, machine.hardware.sandboxMemoryMb);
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
      box?.end(); // It may have come up meanwhile.
      boxes.delete(id);
    });
  }

  freeze(id: string): Promise<void> {
    return this.rest(id, 'freeze', (box) => box.freeze());
  }

  thaw(id: string, prefetch: boolean): Promise<void> {
    return this.rest(id, 'thaw', (box) => {
      if (prefetch && box.frozen) this.machine.memory.touch(box);
      box.thaw();
    });
  }

  reclaim(id: string, what: Reclaimable): Promise<number> {
    return this.rest(id, 'reclaim', (box) => this.machine.memory.reclaim(box, what));
  }

  setNetwork(id: string, rules: NetworkRules): Promise<void> {
    const { world, boxes } = this.machine;
    return this.call(id, world.delayMs(world.costs.guestHopMs), () => {
      const box = boxes.get(id);
      if (!box?.alive) throw failure('lost', 'The sandbox is gone.');
      box.network = rules;
    });
  }

  /** The daemon thaws the sandbox, so a crash in between leaves it frozen. */
  async snapshot(id: string, image: ResolvedImage, signal?: AbortSignal): Promise<ResolvedImage> {
    const { world, boxes, ledger } = this.machine;
    const box = boxes.get(id);
    if (box) ledger.asked(box, 'snapshot');
    this.process.tripwire?.('capture');
    const slowMs = world.strikes('rest-call-slow') ? world.lateMs() : 0;
    const hop = <T>(act: (box: Box) => T): Promise<T> =>
      this.call(id, world.delayMs(world.costs.guestHopMs), () => {
        if (!box?.alive) throw failure('lost', 'The sandbox is gone.');
        return act(box);
      });
    const meanwhile = <T>(work: Promise<T>): Promise<T> => {
      this.busy.add(id);
      return work.finally(() => this.busy.delete(id));
    };
    await hop((box) => box.freeze(true));
    await meanwhile(this.pause(world.delayMs(world.costs.createMs) + slowMs, signal));
    const layer = await hop((box) => {
      const packed = box.pack();
      box.thaw();
      if (signal?.aborted) throw failure('unavailable', 'The snapshot was given up.');
      if (world.strikes('backend-failure')) throw new Error('The packer was killed.');
      return packed;
    });
    if (layer.highWater === 0) return image;
    return { ...image, layers: [...image.layers, await meanwhile(this.images.add(layer))] };
  }

  private pause(forMs: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        signal?.removeEventListener('abort', end);
        resolve();
      };
      this.process.enter(signal?.aborted ? 0 : forMs, end);
      signal?.addEventListener('abort', end);
    });
  }

  async measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]> {
    const { boxes, written, world } = this.machine;
    return ids.map((id) => {
      const { sizeMb = 0, atMs = 0 } = written.get(id) ?? {};
      return boxes.has(id) ? { sizeMb, inodes: 0, quietMs: world.nowMs - atMs, damaged: false } : null;
    });
  }

  measure(ids: readonly string[]): Promise<(Use | null)[]> {
    const { world, boxes } = this.machine;
    return this.call(null, world.costs.guestHopMs, () =>
      ids.map((id) => {
        const box = boxes.get(id);
        return box ? { memoryMb: box.memoryMb, cacheMb: box.cacheMb, swapMb: box.swapMb, cpuMs: 0 } : null;
      }),
    );
  }

  list(): Promise<string[]> {
    return this.call(null, this.machine.world.costs.guestHopMs, () => [...this.machine.boxes.keys()]);
  }

  private async compose(names: readonly string[]): Promise<ResolvedImage> {
    const parts: ResolvedImage[] = [];
    for (const name of names) {
      const found = await this.images.find(name);
      if (!found) throw failure('not-found', `There is no image or layer "${name}".`);
      parts.push(found);
    }
    const { env, user, workdir } = parts[0]!;
    return { layers: stackOf(parts.map(({ layers }) => layers)), env, user, workdir };
  }

  /** It takes effect halfway, so a crash or a failure may leave it done or not. */
  private rest<T>(id: string, what: RestCall, act: (box: Box) => T): Promise<T> {
    const { world, boxes, ledger } = this.machine;
    const box = boxes.get(id);
    if (box) ledger.asked(box, what);
    const slowMs = world.strikes('rest-call-slow') ? world.lateMs() : 0;
    const halfMs = world.delayMs(world.costs.guestHopMs + world.costs.destroyMs / 2) + slowMs / 2;
    let done: { value: T } | null = null;
    this.process.enter(halfMs, () => {
      if (box?.alive && !world.strikes('rest-call-failed')) done = { value: act(box) };
    });
    return this.call(id, 2 * halfMs, () => {
      if (!box?.alive) throw failure('lost', 'The sandbox is gone.');
      if (!done || world.strikes('rest-call-failed')) throw new Error(`The ${what} did not end in time.`);
      return done.value;
    });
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
