// The backend port, on an OCI runtime.
import { once } from 'node:events';
import type { FileHandle } from 'node:fs/promises';
import { type Socket, connect } from 'node:net';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import type { Backend, DiskUse, Guest, Host, Placement } from '../../actors/ports/backend.js';
import type { Logger } from '../../actors/ports/world.js';
import { failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import type { Reclaimable } from '../../actors/protocol/events.js';
import type { Use } from '../../actors/protocol/info.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { connectGuest } from '../guest/index.js';
import type { Instruction } from '../host/launcher.js';
import { SandboxCgroups, idsWithCgroups } from '../host/sandbox-cgroups.js';
import { ShortageLog } from '../host/shortage-log.js';
import { abandonDisk, awaitDetached, measureLayer } from './disk.js';
import { CHANNEL, idsWithFolders, removalCommand, sandboxFolder } from './folders.js';
import { launchInstructions } from './launch.js';
import { LayerVerdicts, failedLayer, firstLedger, readLedger, unreadable } from './layer-verdict.js';
import { type KillLedger, MemoryVerdicts, NO_KILLS } from './memory-verdict.js';
import { Overcommit, type Resident } from './overcommit.js';
import { resolverOf } from '../images/resolver.js';
import { type ShortageWatch, shortageFile } from './shortage-watch.js';
import { SnapshotCounts } from './snapshot-stack.js';
import { Snapshots } from './snapshot.js';
import { StartSlots } from '../host/start-slots.js';
import { readState, saveState } from './state.js';
import { type Site, type Workshop, openWorkshop } from './workshop.js';

/** More at once only makes each slower. The cap keeps the launcher within its table and its open files. */
const AT_ONCE = Math.min(2 * availableParallelism(), 256);

interface Connection extends Resident {
  readonly verdicts: MemoryVerdicts;
  readonly reads: LayerVerdicts;
}

export class ContainerBackend implements Backend {
  readonly kind = 'container';
  readonly resolve: Backend['resolve'];
  readonly #connections = new Map<string, Connection>();
  readonly #starting = new StartSlots(AT_ONCE);
  readonly #removing = pLimit(AT_ONCE);
  readonly #measuring = pLimit(AT_ONCE);
  readonly #run = async (instructions: readonly Instruction[]): Promise<string> =>
    (await this.#liveWorkshop()).launcher.run(instructions);
  readonly #overcommit: Overcommit;
  readonly #shortages = new ShortageLog();
  readonly #snapshots: Snapshots;
  readonly #snapshotCounts = new SnapshotCounts();
  #workshop: Promise<Workshop>;
  #closed = false;

  /** `sandboxes` is the open folder of that name. */
  constructor(
    readonly site: Site,
    workshop: Workshop,
    private readonly sandboxes: FileHandle,
    private readonly logger: Logger,
    readonly host: Host,
    private readonly watch: ShortageWatch,
  ) {
    this.#workshop = Promise.resolve(workshop);
    this.resolve = resolverOf(site.store);
    site.reads.onBusy = (devices, spanMs) => {
      for (const { guest, reads } of this.#connections.values()) reads.excuseWait(guest, devices, spanMs);
    };
    this.#overcommit = new Overcommit({
      ...{ version: site.tree.version, swapAccounted: workshop.host.swapAccounted, host, logger },
      residents: this.#connections,
      run: this.#run,
    });
    this.#snapshots = new Snapshots({
      ...{ home: site.home, store: site.store },
      workshop: () => this.#liveWorkshop(),
      freeze: (id) => this.freeze(id),
      thaw: (id) => this.thaw(id, false),
    });
    const onError = (err: unknown): void => logger.warn({ err }, 'cannot act on a shortage of memory');
    watch.start({
      onError,
      onNeedsSwap: (needs) => void this.#overcommit.setNodeNeedsSwap(needs).catch(onError),
    });
  }

  async create(placement: Placement): Promise<Guest> {
    const folder = sandboxFolder(this.site.home, placement.id);
    const cgroups = new SandboxCgroups(this.site.tree, placement.id, placement.spec.priority);
    try {
      await this.#start(placement, folder, cgroups);
      const guest = await this.#connect(placement, null, NO_KILLS);
      if (!guest) throw new Error('another guest answered');
      return guest;
    } catch (error) {
      if (hasCode(error, 'layer-unreadable', 'invalid')) throw error;
      throw failure(
        'start-failed',
        `The container did not start (${messageOf(error)}). Run "rollbox doctor" on its node.`,
      );
    }
  }

  async adopt(placement: Placement, openSteps: readonly number[]): Promise<Guest | null> {
    const state = await readState(sandboxFolder(this.site.home, placement.id));
    if (state?.incarnation !== placement.incarnation) return null;
    await this.#disconnect(placement.id, 'detach');
    await this.#snapshots.discard(placement.id);
    return this.#connect(placement, openSteps, state.memory);
  }

  async destroy(id: string): Promise<void> {
    const folder = sandboxFolder(this.site.home, id);
    await this.#disconnect(id, 'close');
    // A launcher that died may have left a child which is yet to begin this sandbox. Replacing it kills those.
    await this.#liveWorkshop();
    await abandonDisk(folder, this.#run).catch((err: unknown) =>
      this.logger.warn(
        { err, id },
        'cannot drop what a sandbox has not yet written; its removal takes longer',
      ),
    );
    await new SandboxCgroups(this.site.tree, id).remove();
    await awaitDetached(folder);
    await this.#removing(async () => {
      const { launcher } = await this.#liveWorkshop();
      await launcher.run([['exec', ...removalCommand(folder)]]);
    });
  }

  freeze(id: string): Promise<void> {
    return this.#whileOpen(() => this.#overcommit.freeze(id));
  }

  thaw(id: string, prefetch: boolean): Promise<void> {
    return this.#whileOpen(() => this.#overcommit.thaw(id, prefetch));
  }

  reclaim(id: string, what: Reclaimable): Promise<number> {
    return this.#whileOpen(() => this.#overcommit.reclaim(id, what));
  }

  snapshot(id: string, image: ResolvedImage, signal?: AbortSignal): Promise<ResolvedImage> {
    return this.#whileOpen(async () => {
      const taken = await this.#snapshots.take(id, image, signal);
      // Its children would carry on from files that cannot be trusted.
      await this.#connections.get(id)?.reads.check();
      return taken;
    });
  }

  measure(ids: readonly string[]): Promise<(Use | null)[]> {
    return this.#overcommit.measure(ids, (id) => new SandboxCgroups(this.site.tree, id));
  }

  /** One that is asked for alone has a step's end waiting for it, and does not queue behind a sweep. */
  measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]> {
    const measure = async (id: string): Promise<DiskUse | null> => {
      const processes = (): string =>
        join(new SandboxCgroups(this.site.tree, id).workload.pids, 'cgroup.procs');
      return measureLayer(sandboxFolder(this.site.home, id), processes, this.#run);
    };
    return ids.length === 1 ? Promise.all(ids.map(measure)) : this.#measuring.map(ids, measure);
  }

  async list(): Promise<string[]> {
    const found = await Promise.all([idsWithFolders(this.site.home), idsWithCgroups(this.site.tree)]);
    return [...new Set(found.flat())].sort();
  }

  /** For other backends, which start their processes from the same launcher and layers. */
  workshop(): Promise<Workshop> {
    return this.#liveWorkshop();
  }

  /** Leaves the sandboxes running, for a later daemon to adopt. */
  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    await this.watch.close();
    await Promise.all([...this.#connections.keys()].map((id) => this.#disconnect(id, 'detach')));
    await (await this.#workshop.catch(() => null))?.launcher.close();
    this.site.reads.close();
    await Promise.all([this.sandboxes.close(), this.#shortages.close()]);
  }

  async #start(placement: Placement, folder: string, cgroups: SandboxCgroups): Promise<void> {
    const { layers: digests } = placement.spec.image;
    const { home, reads } = this.site;
    await this.#starting.run((await this.#liveWorkshop()).layers.anyShared(digests), async (signal) => {
      const { launcher, layers, host } = await this.#liveWorkshop();
      await layers.using(digests, async (mounted, devices) => {
        const ledger = { layers: devices, since: reads.look() };
        try {
          const snapshots = await this.#snapshotCounts.of(launcher, digests, mounted);
          const launch = { placement, folder, cgroups, layers: mounted, snapshots, host };
          const instructions = launchInstructions({ ...launch, shortageFile: shortageFile(home) });
          signal?.throwIfAborted();
          await launcher.run(instructions.toSpliced(-1, 0, firstLedger(folder, ledger)));
        } catch (error) {
          await reads.settle(devices.map(({ device }) => device));
          const failed = failedLayer(reads, ledger);
          throw failed ? unreadable(failed) : error;
        }
      });
    });
  }

  #requireOpen(): void {
    if (this.#closed) throw failure('unavailable', 'This node is shutting down. Try again.');
  }

  /** A closed backend knows no sandbox, and must not call them lost for that. */
  async #whileOpen<T>(work: () => Promise<T>): Promise<T> {
    this.#requireOpen();
    return work();
  }

  /** Replaces a launcher that has died. Callers that find it dead together share one replacement. */
  async #liveWorkshop(): Promise<Workshop> {
    const known = this.#workshop;
    const workshop = await known.catch(() => null);
    this.#requireOpen();
    if (workshop?.launcher.alive) return workshop;
    if (this.#workshop === known) {
      this.logger.warn({}, 'the container launcher has ended; starting another');
      this.#workshop = openWorkshop(this.site);
    }
    return this.#workshop;
  }

  /** A socket's address holds 107 bytes. Going through the open folder takes the home's length out of it. */
  async #dial(id: string): Promise<Socket> {
    this.#requireOpen();
    const socket = connect(`/proc/self/fd/${this.sandboxes.fd}/${id}/${CHANNEL}`);
    await once(socket, 'connect');
    return socket;
  }

  async #connect(
    placement: Placement,
    openSteps: readonly number[] | null,
    ledger: KillLedger,
  ): Promise<Guest | null> {
    const { id, incarnation } = placement;
    const cgroups = new SandboxCgroups(this.site.tree, id, placement.spec.priority);
    const verdicts = new MemoryVerdicts(ledger, {
      counts: async () => {
        const counts = cgroups.memoryCounts();
        return {
          ...counts,
          logged: counts.kills > 0 ? await this.#shortages.latest(cgroups.workload.memory) : 0,
        };
      },
      save: (memory) => saveState(sandboxFolder(this.site.home, id), { incarnation, memory }),
      onError: (err) => this.logger.warn({ err, id }, 'cannot keep count of kills for memory'),
    });
    const folder = sandboxFolder(this.site.home, id);
    const place = { folder, cgroups, isNew: openSteps === null };
    const reads = new LayerVerdicts(await readLedger(folder), this.site.reads, place);
    const guest = await connectGuest({
      connect: () => this.#dial(id),
      placement,
      openSteps,
      witness: reads,
      reviewPort: (call, answer) => verdicts.reviewPort(call, answer),
      async review(end, facts) {
        await verdicts.review(facts);
        if (end.outcome === 'timed-out') reads.reviewTimeOut(facts);
      },
    });
    if (this.#closed) guest?.detach();
    this.#requireOpen();
    if (!guest) return null;
    const connection = { guest, verdicts, reads, cgroups, memoryMb: placement.spec.memoryMb };
    this.#connections.set(id, connection);
    reads.excuseFirstWait(guest);
    this.#overcommit.restoreSwap(connection);
    return guest;
  }

  async #disconnect(id: string, how: 'close' | 'detach'): Promise<void> {
    const connection = this.#connections.get(id);
    this.#connections.delete(id);
    connection?.guest[how]();
    connection?.reads.close();
    await connection?.verdicts.close();
  }
}
