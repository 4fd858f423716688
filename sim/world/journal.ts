import { NoReply } from '../../actors/ports/bus.js';
import type { Blobs, Journal, Stored } from '../../actors/ports/journal.js';
import { MESSAGE_BYTES_MAX } from './bus.js';
import type { SimProcess } from './process.js';
import type { Store } from './store.js';
import type { SimWorld } from './world.js';

/** The store as a daemon meets it: across a network that delays and loses calls and their answers. */
export class StoreServer {
  /** When each stream will have stored all that has reached it. */
  private readonly busyUntilMs: Float64Array;

  constructor(
    private readonly world: SimWorld,
    readonly store: Store,
  ) {
    this.busyUntilMs = new Float64Array(store.streams.length);
  }

  connect(process: SimProcess): { journal: Journal; blobs: Blobs } {
    const { store } = this;
    const { site } = process;
    // A deposed leader goes on answering reads from what it has.
    const visible = (page: Stored[]): Stored[] =>
      site.horizons
        ? page.filter(({ key, sequence }) => sequence <= site.horizons![store.streamOf(key)]!)
        : page;
    const read = <T>(name: string, act: () => T): Promise<T> => this.call(process, name, null, act);
    const write = <T>(name: string, key: string, act: () => T): Promise<T> =>
      this.call(process, name, store.streamOf(key), act);
    return {
      journal: {
        shardCount: store.shardCount,
        append: (key, data, expected) =>
          write('append', key, () => {
            if (data.length > MESSAGE_BYTES_MAX) throw new Error('maximum payload exceeded');
            return store.append(key, data, expected, site.name);
          }),
        next: (key, sequence) => read('read', () => visible(store.read(key, sequence, 1))[0] ?? null),
        last: (key) =>
          read('read', () =>
            site.horizons ? (visible(store.read(key, 0, Infinity)).at(-1) ?? null) : store.last(key),
          ),
        read: (key, sequence) => read('read', () => visible(store.read(key, sequence))),
        scan: (shard, sequence) => read('scan', () => visible(this.scan(shard, sequence))),
        end: (shard) => read('read', () => store.end(shard, site.horizons?.[shard])),
        purge: (key, sequence) => write('purge', key, () => store.purge(key, sequence)),
        nodes: () => read('poll', () => store.nodes()),
        used: () => read('poll', () => store.used()),
      },
      blobs: {
        put: (address, data) => write('blob', address.key, () => store.putChunk(address, data)),
        get: (address) => read('blob', () => store.getChunk(address)),
        purge: (key, sandboxId) => write('purge', key, () => store.purgeChunks(key, sandboxId)),
      },
    };
  }

  private scan(shard: number, sequence: number): Stored[] {
    const page = this.store.scan(shard, sequence);
    this.world.work.add('scanned', page.length);
    return page;
  }

  /** `stream` is the one that the call writes to, or null if it only reads. */
  private call<T>(process: SimProcess, name: string, stream: number | null, act: () => T): Promise<T> {
    const { world } = this;
    const { site } = process;
    world.work.add(name);
    if (stream !== null) process.tripwire?.('write');
    return new Promise((resolve, reject) => {
      const deadlineMs = world.nowMs + world.costs.storeTimeoutMs;
      const timeOut = (): void => {
        process.enter(deadlineMs - world.nowMs, () => reject(new NoReply('timeout')));
      };
      if (!world.busUp) return void process.enter(0, () => reject(new NoReply('disconnected')));
      if (!process.alive || !site.sends || world.strikes('store-call-lost')) return timeOut();

      if (stream !== null && site.horizons) return timeOut();

      let delayMs = world.delayMs();
      if (stream !== null) delayMs += this.queueMs(stream);
      if (stream !== null && world.strikes('append-late')) {
        delayMs += world.lateMs();
        world.observer.note(site.name, `its ${name} is held up for ${delayMs.toFixed(0)} ms`);
      }
      const inTime = world.nowMs + delayMs < deadlineMs;
      if (!inTime) timeOut();

      world.scheduler.after(delayMs, () => {
        let answer: (() => void) | null = null;
        try {
          if (world.busUp && world.storeUp) answer = resolve.bind(null, act());
        } catch (error) {
          answer = () => reject(error);
        }
        if (!inTime) return;
        if (!answer || !site.hears) return timeOut();
        if (stream !== null && world.strikes('append-ack-lost')) {
          world.observer.note(site.name, `the answer to its ${name} is lost`);
          return timeOut();
        }
        process.receive(world.delayMs(), answer);
      });
    });
  }

  private queueMs(stream: number): number {
    const { nowMs, costs } = this.world;
    const startMs = Math.max(nowMs, this.busyUntilMs[stream]!);
    this.busyUntilMs[stream] = startMs + costs.appendBusyMs;
    return startMs - nowMs;
  }
}
