// Makes a layer of what a sandbox has written.
import { randomUUID } from 'node:crypto';
import { mkdir, rm, statfs, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { RollboxError, failure, messageOf } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { Instruction } from '../host/launcher.js';
import { type Pack, boundsOn, packInstruction, wasPacked } from '../host/packing.js';
import { isErrno } from '../host/tools.js';
import { addLayer } from '../images/store.js';
import { writableLayer } from './disk.js';
import { sandboxFolder } from './folders.js';
import { countSnapshots } from './snapshot-stack.js';
import { STAGE } from './stage.js';
import type { Workshop } from './workshop.js';

/** Each keeps a core and the disk busy. There are enough that a few large ones do not hold up all the small. */
const PACKS_AT_ONCE = Math.min(Math.max(availableParallelism(), 4), 16);
const packing = pLimit(PACKS_AT_ONCE);
const SETTLE_MS = 120_000;
const SETTLE_POLL_MS = 250;

/** Gives the packer's verdict. */
type Packer = (pack: Pack) => Promise<string>;

export interface SnapshotPorts {
  readonly home: string;
  readonly store: string;
  workshop(): Promise<Pick<Workshop, 'launcher' | 'layers'>>;
  freeze(id: string): Promise<void>;
  thaw(id: string): Promise<void>;
  /** For a virtual machine, whose writable layer is out of the host's reach. */
  readonly machine?: { readonly folder: string; readonly pack: Packer };
}

interface Task extends Omit<Pack, 'file' | 'bounds'> {
  /** Whether the workload can write to `upper`. */
  readonly isLive: boolean;
  readonly signal: AbortSignal | undefined;
}

/** Any failure of a snapshot, as the error that its caller gets. */
export function snapshotError(error: unknown): RollboxError {
  if (error instanceof RollboxError) return error;
  if (isErrno(error, 'ENOSPC', 'EDQUOT')) {
    return failure('overloaded', `There is no room for a snapshot (${messageOf(error)}). Free some disk.`);
  }
  return failure('unavailable', `This node could not take the snapshot (${messageOf(error)}). Try again.`);
}

/** An abort ends the wait for a turn, but not the work. */
export function inTurn<T>(
  turns: LimitFunction,
  signal: AbortSignal | undefined,
  work: () => Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const leave = (): void => reject(new Error('it was given up'));
    signal?.addEventListener('abort', leave);
    void turns(async () => {
      signal?.removeEventListener('abort', leave);
      if (!signal?.aborted) await work().then(resolve, reject);
    });
  });
}

export class Snapshots {
  constructor(private readonly ports: SnapshotPorts) {}

  async take(id: string, image: ResolvedImage, signal?: AbortSignal): Promise<ResolvedImage> {
    // A failure to remove the files is met again below.
    const giveUp = (): void => void this.discard(id).catch(() => {});
    signal?.addEventListener('abort', giveUp);
    try {
      return { ...image, layers: await this.#stackWithChanges(id, image.layers, signal) };
    } catch (error) {
      throw snapshotError(error);
    } finally {
      signal?.removeEventListener('abort', giveUp);
      await this.discard(id);
    }
  }

  /** Removes a snapshot's scratch files, which also ends a pack that is under way. */
  discard(id: string): Promise<void> {
    return rm(this.#scratch(id), { recursive: true, force: true });
  }

  #writable(id: string): ReturnType<typeof writableLayer> {
    return writableLayer(sandboxFolder(this.ports.home, id));
  }

  #scratch(id: string): string {
    return join(this.ports.machine?.folder ?? sandboxFolder(this.ports.home, id), 'snapshot');
  }

  async #stackWithChanges(id: string, stack: readonly string[], signal?: AbortSignal): Promise<string[]> {
    const { launcher, layers } = await this.ports.workshop();
    const upper = this.ports.machine ? '' : this.#writable(id).upper;
    const isFull = stack.length >= LIMITS.layers;
    return layers.using(stack, async (folders) => {
      const top = folders.slice(-1);
      const earlier = (await countSnapshots(launcher, top)) > 0 ? top[0]! : null;
      // Only a snapshot can be merged with. Asking for that without one is refused, unless nothing has changed.
      const added = await this.#layerOf(id, {
        upper,
        earlier,
        stack,
        lower: [...folders, STAGE.skeleton],
        merge: isFull && !earlier,
        isLive: true,
        signal,
      });
      if (!added) return [...stack];
      if (!isFull) return [...stack, added];
      // Merging reads the store, so it is done apart, while the workload runs.
      const merged = await layers.using([added], ([folder]) =>
        this.#layerOf(id, { upper: folder!, earlier, stack, merge: true, isLive: false, signal }),
      );
      return merged ? stack.with(-1, merged) : [...stack];
    });
  }

  /** The digest of the layer, which is then in the store. Null if there is nothing to put in one. */
  async #layerOf(id: string, { isLive, signal, ...task }: Task): Promise<string | null> {
    await mkdir(this.#scratch(id), 0o700).catch((error: unknown) => {
      if (!isErrno(error, 'EEXIST')) throw error;
    });
    const { blocks, bsize } = await statfs(this.#scratch(id));
    // A call on a hung store may outlive this attempt, and must not find the next one's file.
    const pack = { ...task, file: join(this.#scratch(id), randomUUID()), bounds: boundsOn(blocks * bsize) };
    const verdict = await inTurn(packing, signal, async () => {
      if (!isLive) return this.#run(this.#onHost([]), pack, signal);
      try {
        await this.ports.freeze(id);
        if (this.ports.machine) return await this.#run(this.ports.machine.pack, pack, signal);
        const verdict = await this.#run(this.#onHost(this.#writable(id).reach), pack, signal);
        // It throws if the host's disk has lost writes meanwhile.
        this.#writable(id);
        return verdict;
      } finally {
        await this.ports.thaw(id);
      }
    });
    return wasPacked(verdict, pack) ? addLayer(this.ports.store, pack.file) : null;
  }

  #onHost(reach: Instruction[]): Packer {
    return async (pack) => (await this.ports.workshop()).launcher.run([...reach, packInstruction(pack)]);
  }

  /** A freeze does not cut a long write short. Thawing before the next try would let another begin. */
  async #run(packer: Packer, pack: Pack, signal: AbortSignal | undefined): Promise<string> {
    for (const untilMs = performance.now() + SETTLE_MS; ; await delay(SETTLE_POLL_MS)) {
      await writeFile(pack.file, '');
      signal?.throwIfAborted();
      const verdict = await packer(pack);
      if (verdict !== 'changed' || performance.now() > untilMs) return verdict;
    }
  }
}
