// The backend port, on QEMU machines that are restored from a template.
import pLimit from 'p-limit';
import type { Backend, Placement } from '../../actors/ports/backend.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { MachineBackend, STARTS_AT_ONCE, type MachineOptions } from '../guest/machine/backend.js';
import { InitClient } from '../guest/machine/init-client.js';
import { type MachineGuest, connectMachineGuest } from '../guest/machine/machine-guest.js';
import { snapshotFiles } from '../guest/machine/snapshot.js';
import { FirstUse, type Say } from '../host/qemu/first-use.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Toolkit } from '../host/qemu/toolkit.js';
import { turns } from '../host/qemu/turns.js';
import { type MemoryImage, memoryOf } from '../images/memory-image.js';
import { resolverOf } from '../images/resolver.js';
import { readImage } from '../images/store.js';
import { shapeOf } from './hardware.js';
import { type Kit, openKit } from './kit.js';
import { restoreMemory } from './memory/restore.js';
import { discardSnapshot, snapshotMemory } from './memory/save.js';
import { Starter } from './start.js';
import { Templates } from './templates.js';
import { UnpackedLayers } from './unpacked-layers.js';

/** A start that takes longer is waiting for a store or is best-effort, and must keep no other waiting. */
const TURN_MS = 10_000;

export interface MicrovmOptions extends MachineOptions {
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

export class MicrovmBackend extends MachineBackend<MachineGuest> {
  readonly resolve: Backend['resolve'];
  readonly works = new FirstUse((say) => this.#setUp(say));
  readonly #inTurn = turns(STARTS_AT_ONCE, TURN_MS);
  readonly #adopting = pLimit(STARTS_AT_ONCE);

  constructor(private readonly options: MicrovmOptions) {
    super('microvm', options.site);
    this.resolve = resolverOf(options.site.store, { restoresMemory: true });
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

  override async close(): Promise<void> {
    await Promise.all([super.close(), this.works.value?.templates.close()]);
  }

  protected readyToolkit(): Toolkit | undefined {
    return this.works.value?.kit.toolkit;
  }

  protected async start(placement: Placement, say: Say): Promise<MachineGuest | null> {
    const memory = memoryOf(placement.spec.image);
    const works = await this.works.get(say);
    if (memory) return this.#goOnFrom(memory, placement, works);
    const shape = { ...shapeOf(placement.spec), keepsFreePages: this.options.keepsFreePages };
    const template = await works.templates.of(shape, say);
    await this.mount(placement.spec.image.layers);
    return this.#inTurn(async () =>
      this.#connect(placement, null, await works.starter.start(placement, template)),
    );
  }

  protected didNotStart(cause: string): string {
    return `The microVM did not start (${cause}). Run "rollbox doctor" on this node.`;
  }

  protected async rejoin(
    machine: Machine,
    placement: Placement,
    openSteps: readonly number[],
  ): Promise<MachineGuest | null> {
    await discardSnapshot(machine.berth.folder);
    const connect = (): Promise<MachineGuest | null> =>
      this.#connect(placement, openSteps, { machine, init: new InitClient(machine) });
    const guest = await (machine.state === 'saved' ? this.#adopting(connect) : connect());
    // An earlier daemon may have left it standing still.
    if (machine.state === 'running') guest?.init.setTime().catch(() => {});
    return guest;
  }

  protected insideOf(guest: MachineGuest): MachineGuest {
    return guest;
  }

  async #goOnFrom(memory: MemoryImage, placement: Placement, works: Works): Promise<MachineGuest | null> {
    await this.mount(placement.spec.image.layers);
    const guest = await this.#inTurn(async () =>
      this.#connect(placement, [], await restoreMemory({ ...works, runner: this.runner }, placement, memory)),
    );
    await guest?.thaw();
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
      if (guest) this.guests.set(placement.id, guest);
      else init.close();
    }
    this.runner.requireOpen();
    return guest;
  }
}
