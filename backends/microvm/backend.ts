// The backend port, on QEMU machines that are restored from a template.
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { Backend, DiskUse, Guest, Placement } from '../../actors/ports/backend.js';
import { RollboxError, failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import type { Reclaimable } from '../../actors/protocol/events.js';
import type { Use } from '../../actors/protocol/info.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { resolverOf } from '../container/resolver.js';
import { StartSlots } from '../container/start-slots.js';
import { lostError } from '../guest/link.js';
import { InitClient } from '../guest/machine/init-client.js';
import { type MachineGuest, connectMachineGuest } from '../guest/machine/machine-guest.js';
import { MachineReclaimer } from '../guest/machine/reclaim.js';
import { snapshotFiles } from '../guest/machine/snapshot.js';
import { FirstUse } from '../host/qemu/first-use.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { Runner } from '../host/qemu/runner.js';
import { openToolkit } from '../host/qemu/toolkit.js';
import { turns } from '../host/qemu/turns.js';
import { type MemoryImage, memoryOf } from '../images/memory-image.js';
import { readImage } from '../images/store.js';
import { shapeOf } from './hardware.js';
import { type Kit, type Say, openKit } from './kit.js';
import { restoreMemory } from './memory/restore.js';
import { discardSnapshot, snapshotMemory } from './memory/save.js';
import { Starter } from './start.js';
import { Templates } from './templates.js';
import { UnpackedLayers } from './unpacked-layers.js';

/** More at once only makes each slower. */
const AT_ONCE = Math.min(2 * availableParallelism(), 64);
/** A start that takes longer is waiting for a store or is best-effort, and must keep no other waiting. */
const TURN_MS = 10_000;

export interface MicrovmOptions {
  readonly site: MachineSite;
  /** Installs the system's packages, on first use. */
  readonly install?: (say: Say) => Promise<void>;
  /** False has every machine read its layers as disks, into a cache of its own. For comparison. */
  readonly sharesLayers?: boolean;
  /** True has machines keep the pages that they free. For comparison. */
  readonly keepsFreePages?: true;
}

interface Works {
  readonly kit: Kit;
  readonly templates: Templates;
  readonly unpacked: UnpackedLayers;
  readonly starter: Starter;
}

/** Does nothing, and needs nothing, until its first sandbox. */
export class MicrovmBackend implements Backend {
  readonly kind = 'microvm';
  readonly resolve: Backend['resolve'];
  readonly runner: Runner;
  readonly works = new FirstUse((say) => this.#setUp(say));
  readonly #guests = new Map<string, MachineGuest>();
  readonly #mounting = new StartSlots(AT_ONCE);
  readonly #inTurn = turns(AT_ONCE, TURN_MS);
  readonly #adopting = pLimit(AT_ONCE);
  readonly #reclaimer: MachineReclaimer;

  constructor(private readonly options: MicrovmOptions) {
    const { site } = options;
    const toolkit = new FirstUse(() => openToolkit(site));
    this.resolve = resolverOf(site.store, { restoresMemory: true });
    this.runner = new Runner(site, this.kind, async () => this.works.value?.kit.toolkit ?? toolkit.get());
    this.#reclaimer = new MachineReclaimer(this.runner);
  }

  async create(placement: Placement): Promise<Guest> {
    const say = (message: string): void => placement.onProgress?.(message);
    try {
      const memory = memoryOf(placement.spec.image);
      if (memory) return await this.#goOnFrom(memory, placement, await this.works.get(say));
      const { templates, starter } = await this.works.get(say);
      const template = await templates.of(
        { ...shapeOf(placement.spec), keepsFreePages: this.options.keepsFreePages },
        say,
      );
      await this.#mount(placement.spec.image.layers);
      const guest = await this.#inTurn(async () =>
        this.#connect(placement, null, await starter.start(placement, template)),
      );
      if (!guest) throw new Error('another guest answered');
      return guest;
    } catch (error) {
      if (error instanceof RollboxError && !hasCode(error, 'lost')) throw error;
      throw failure(
        'start-failed',
        `The microVM did not start (${messageOf(error)}). Run "rollbox doctor" on this node.`,
      );
    }
  }

  async adopt(placement: Placement, openSteps: readonly number[]): Promise<Guest | null> {
    const { id, incarnation } = placement;
    if (!(await this.runner.has(id, incarnation))) return null;
    this.#disconnect(id, 'detach');
    const machine = await this.runner.adopt(id, incarnation);
    if (!machine) return null;
    await discardSnapshot(machine.berth.folder);
    const connect = (): Promise<MachineGuest | null> =>
      this.#connect(placement, openSteps, { machine, init: new InitClient(machine) });
    const guest = await (machine.state === 'saved' ? this.#adopting(connect) : connect());
    // An earlier daemon may have left it standing still.
    if (machine.state === 'running') guest?.init.setTime().catch(() => {});
    return guest;
  }

  crashOf(id: string): Promise<string | null> {
    return this.runner.crashOf(id);
  }

  destroy(id: string): Promise<void> {
    this.#disconnect(id, 'close');
    return this.runner.destroy(id);
  }

  async freeze(id: string): Promise<void> {
    await this.guestOf(id).freeze();
  }

  async thaw(id: string): Promise<void> {
    await this.guestOf(id).thaw();
  }

  reclaim(id: string, what: Reclaimable): Promise<number> {
    return this.#reclaimer.reclaim(id, this.#guests.get(id), what);
  }

  async snapshot(
    id: string,
    image: ResolvedImage,
    signal?: AbortSignal,
    carry = 'files',
  ): Promise<ResolvedImage> {
    const guest = this.guestOf(id);
    if (carry === 'memory') return snapshotMemory(guest, image, signal);
    return snapshotFiles(guest, memoryOf(image)?.files ?? image, signal);
  }

  async measure(ids: readonly string[]): Promise<(Use | null)[]> {
    const uses = await this.runner.measure(ids);
    return Promise.all(
      uses.map(async (use, at) => use && (this.#guests.get(ids[at]!)?.idleness.split(use) ?? use)),
    );
  }

  measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]> {
    return this.runner.measureDisk(ids);
  }

  list(): Promise<string[]> {
    return this.runner.list();
  }

  /** Leaves the sandboxes as they are, for a later daemon to adopt. */
  async close(): Promise<void> {
    for (const id of [...this.#guests.keys()]) this.#disconnect(id, 'detach');
    await Promise.all([this.runner.close(), this.works.value?.templates.close()]);
  }

  guestOf(id: string): MachineGuest {
    this.runner.requireOpen();
    const guest = this.#guests.get(id);
    if (!guest) throw lostError('it is not on this node');
    return guest;
  }

  async #mount(digests: readonly string[]): Promise<void> {
    const { layers } = await this.options.site.workshop();
    await this.#mounting.run(layers.anyShared(digests), () => layers.using(digests, async () => {}));
  }

  async #goOnFrom(memory: MemoryImage, placement: Placement, works: Works): Promise<Guest> {
    await this.#mount(placement.spec.image.layers);
    const guest = await this.#inTurn(async () =>
      this.#connect(placement, [], await restoreMemory({ ...works, runner: this.runner }, placement, memory)),
    );
    if (!guest) throw new Error('another guest answered');
    await guest.thaw();
    return guest;
  }

  async #setUp(say: Say): Promise<Works> {
    const { site, install, sharesLayers = true } = this.options;
    await install?.(say);
    const kit = await openKit(site, say);
    const unpacked = new UnpackedLayers(site, kit.toolkit.cache);
    for (const digest of (await readImage(site.store, DEFAULTS.image))?.layers ?? []) {
      await unpacked
        .ensure(digest, () => say('Unpacking the base image, for microVMs to share'))
        .catch((err: unknown) => site.logger.warn({ err, digest }, 'cannot unpack the base image'));
    }
    const starter = new Starter(this.runner, sharesLayers ? unpacked : null);
    const templates = new Templates(site, kit);
    await templates.endEarlierBoots();
    return { kit, templates, unpacked, starter };
  }

  async #connect(
    placement: Placement,
    openSteps: readonly number[] | null,
    { machine, init }: Pick<MachineGuest, 'machine' | 'init'>,
  ): Promise<MachineGuest | null> {
    let guest: MachineGuest | null = null;
    try {
      const { files: image = placement.spec.image, inheritance } = memoryOf(placement.spec.image) ?? {};
      const seen = { ...placement, spec: { ...placement.spec, image } };
      guest = await connectMachineGuest({ machine, init, placement: seen, openSteps, inheritance });
    } finally {
      if (guest) this.#guests.set(placement.id, guest);
      else init.close();
    }
    this.runner.requireOpen();
    return guest;
  }

  #disconnect(id: string, how: 'close' | 'detach'): void {
    this.#guests.get(id)?.disconnect(how);
    this.#guests.delete(id);
  }
}
