import pLimit from 'p-limit';

import type { DiskMeasure, DiskUse, Host } from '../ports/backend.js';
import type { World } from '../ports/world.js';
import { errorData, type ErrorData } from '../protocol/errors.js';
import type { SandboxActor } from '../runtime/actor.js';
import { detach } from '../runtime/patience.js';
import { evicted, filledDisk } from '../sandbox/endings.js';
import { isBusy } from '../sandbox/state.js';
import type { NodeSettings } from '../settings.js';
import { marginMb, planDisk, roomMb, withThresholds, type Disk, type Occupant } from './disk-policy.js';
import type { Supervisor } from './supervisor.js';

/** The disk is looked at again before a writer this fast could have used the margin up. */
const FASTEST_MB_PER_MS = 4;
const LOOK_MS_MIN = 10;
/** In a lasting shortage, all are measured again after this long, or once this share of the room has gone. */
const SWEEP_AGAIN_MS = 30_000;
const SWEEP_AGAIN_SHARE = 1 / 8;
/** A background process whose last write was this shortly before the disk ran out may have failed at the next. */
const WRITING_WITHIN_MS = 2000;
/** A file's time of change and the journal's time for a step's end come from different readings. */
const CLOCK_SLACK_MS = 50;
const SEEKS_AT_ONCE = 4;

interface Measured extends Occupant {
  readonly actor: SandboxActor;
}

const diskRanOut = (): ErrorData =>
  errorData(
    'host-disk',
    "The node's disk ran out during this step or just before it, so the sandbox's writes may have failed. " +
      'Do not score this rollout; run it again. If this recurs, give sandboxes a diskMb, or the node more disk.',
  );

async function measureAll(actors: readonly SandboxActor[]): Promise<Measured[]> {
  const measured = await Promise.all(
    [...new Set(actors.map((actor) => actor.backend))].map(async (backend) => {
      const own = actors.filter((actor) => actor.backend === backend);
      const uses = await backend.measureDisk(own.map((actor) => actor.id));
      return own.map((actor, index) => ({ actor, use: uses[index] }));
    }),
  );
  return measured
    .flat()
    .flatMap(({ actor, use }) => (actor.live && use ? [{ actor, state: actor.live, use }] : []));
}

/** Measures, asks the policy, and journals what it decides. With a roomy disk it looks at no sandbox. */
export class DiskGuard {
  private supervisor: Supervisor | null = null;
  /** Victims that are not yet cleaned up. A slow store or removal must not cost further ones. */
  private readonly leaving = new Map<SandboxActor, DiskUse>();
  /** A shortage that this daemon found at its start may be of any age. */
  private roomyAtMs = -Infinity;
  private swept: { atMs: number; roomMb: number } | null = null;
  private sweeping = false;
  /** The host's count when it was last noted, and whether it had grown. */
  private exhaustions = 0;
  private exhausted = false;
  private seeking: Promise<void> | null = null;
  /** Those whose background processes were writing as the disk ran out. Their next step reports it. */
  private readonly touched = new WeakSet<SandboxActor>();

  constructor(private readonly context: World & { readonly host: Host; readonly settings: NodeSettings }) {}

  /** Watches for as long as the node runs, and more closely the less room there is. */
  watch(supervisor: Supervisor): void {
    const { clock, settings, logger } = this.context;
    this.supervisor = supervisor;
    const disk = this.look();
    this.noteExhaustion(disk.exhaustions);
    const isShort = marginMb(disk) < 0;
    const safeMs = Math.floor((isShort ? roomMb(disk) : marginMb(disk)) / FASTEST_MB_PER_MS);
    clock.after(Math.min(settings.pressureMs, Math.max(LOOK_MS_MIN, safeMs)), () => this.watch(supervisor));
    if (!isShort || this.sweeping || !this.isSweepDue(disk)) return;
    this.sweeping = true;
    void this.sweep(supervisor, disk)
      .catch((err: unknown) => logger.error({ err }, 'failed to measure the use of disk'))
      .finally(() => (this.sweeping = false));
  }

  /**
   * Has its say before a step's end is recorded: it may end the sandbox, or give the error to record instead.
   * `exhaustions` is the host's count from before the step began.
   */
  async review(actor: SandboxActor, exhaustions: number): Promise<ErrorData | null> {
    const disk = this.look();
    const ranOut = disk.exhaustions > exhaustions;
    // The next step of a neighbour may come before the next round.
    this.noteExhaustion(disk.exhaustions);
    if (actor.live?.spec.diskMb) {
      const [use] = await actor.backend.measureDisk([actor.id]);
      if (use?.damaged) await actor.endLost("its node's disk failed to store its files");
      // A direct write that the node could not store fails, and leaves no mark of damage.
      return ranOut ? diskRanOut() : null;
    }
    // Whoever has filled the disk must get neither a result nor the platform's error for it.
    if (marginMb(disk) < 0) this.act(await measureAll([actor]), 'stop');
    return (await this.backgroundLoss(actor)) ?? (ranOut ? diskRanOut() : null);
  }

  /** The error for a sandbox whose background writes may have failed since its last step. It is given once. */
  async backgroundLoss(actor: SandboxActor): Promise<ErrorData | null> {
    if (this.seeking) await this.seeking;
    return this.touched.delete(actor) ? diskRanOut() : null;
  }

  /** Acts as an exhaustion begins, so that a disk which stays full is not walked again and again. */
  private noteExhaustion(exhaustions: number): void {
    const { clock, logger } = this.context;
    const { supervisor } = this;
    if (!supervisor) return;
    const wasExhausted = this.exhausted;
    this.exhausted = exhaustions > this.exhaustions;
    this.exhaustions = exhaustions;
    if (!this.exhausted || wasExhausted || this.seeking) return;
    const sinceMs = clock.nowMs() - WRITING_WITHIN_MS;
    const idle = supervisor
      .liveActors()
      .filter(({ live }) => live && !live.spec.diskMb && live.open.length === 0);
    const seek = async (actor: SandboxActor): Promise<void> => {
      const stepEndedAtMs = actor.live?.activeAtMs ?? Infinity;
      const [measured] = await measureAll([actor]);
      const wroteAtMs = clock.nowMs() - (measured?.use.quietMs ?? Infinity);
      if (wroteAtMs > Math.max(sinceMs, stepEndedAtMs + CLOCK_SLACK_MS)) this.touched.add(actor);
    };
    this.seeking = pLimit(SEEKS_AT_ONCE)
      .map(idle, seek)
      .catch((err: unknown) => logger.error({ err }, 'failed to find who met a full disk'))
      .then(() => void (this.seeking = null));
  }

  private look(): Disk & DiskMeasure {
    const { host, settings, clock } = this.context;
    for (const actor of this.leaving.keys()) {
      if (!actor.cleaned) continue;
      this.leaving.delete(actor);
      this.swept = null;
    }
    const measure = host.disk();
    const disk = { ...measure, ...withThresholds(measure, settings) };
    if (marginMb(disk) >= 0) [this.roomyAtMs, this.swept] = [clock.monotonicMs(), null];
    return disk;
  }

  private isSweepDue(disk: Disk): boolean {
    const { swept } = this;
    if (!swept || this.context.clock.monotonicMs() - swept.atMs > SWEEP_AGAIN_MS) return true;
    swept.roomMb = Math.max(swept.roomMb, roomMb(disk));
    return roomMb(disk) < (1 - SWEEP_AGAIN_SHARE) * swept.roomMb;
  }

  /** Those in a step come first: the writer is most likely among them, and thousands take seconds. */
  private async sweep(supervisor: Supervisor, disk: Disk): Promise<void> {
    const actors = supervisor.liveActors();
    // A recovering node does not know all its sandboxes yet, and must not evict one for another's doing.
    const isWhole = supervisor.unlistedCount === 0;
    const busy = new Set(actors.filter(({ live }) => live && isBusy(live)));
    const first = await measureAll([...busy]);
    if (this.act(first, 'stop')) return;
    const rest = await measureAll(actors.filter((actor) => !busy.has(actor)));
    if (this.act([...first, ...rest], isWhole ? 'evict' : 'stop') || !isWhole) return;
    this.swept = { atMs: this.context.clock.monotonicMs(), roomMb: roomMb(disk) };
  }

  /** Whether it has ended any. Each ending is queued before this returns, so no step's end can overtake it. */
  private act(measured: readonly Measured[], atMost: 'stop' | 'evict'): boolean {
    const { context, leaving } = this;
    const disk = this.look();
    const shortage = { forMs: context.clock.monotonicMs() - this.roomyAtMs, leaving: [...leaving.values()] };
    const staying = measured.filter(({ actor }) => actor.live && !leaving.has(actor));
    const decisions = planDisk(disk, shortage, staying).filter(
      ({ action }) => action === 'stop' || atMost === 'evict',
    );
    for (const { occupant, action, reason } of decisions) {
      const { actor, use } = occupant;
      context.logger.warn({ sandbox: actor.id }, `${action === 'stop' ? 'stopping' : 'evicting'}: ${reason}`);
      leaving.set(actor, use);
      detach(
        context,
        'end a sandbox for disk',
        actor.end((action === 'stop' ? filledDisk : evicted)(reason)),
      );
    }
    return decisions.length > 0;
  }
}
