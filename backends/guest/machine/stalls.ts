// Keeps time that the host takes from a machine from being charged to its commands.
//
// While a command with a time limit runs, the init is told how long the machine has waited, and the guest excuses as
// much. Where that comes too late to save the command, its time-out becomes `stalled`.
import type { Work } from '../../../actors/ports/backend.js';
import { failure } from '../../../actors/protocol/errors.js';
import { trafficOf } from '../../host/loop-devices.js';
import type { Machine } from '../../host/qemu/machine.js';
import { pidOf, sharedDevicesOf } from '../../host/qemu/qemu-process.js';
import { Waiting } from '../../host/qemu/waiting.js';
import type { InitClient } from './init-client.js';

const LOOKS_PER_LIMIT = 20;
const LOOK_MS = { least: 10, most: 500 };
/** Less than this share of the time is within the error of measuring, as in a container. */
const FAIR_SHORTFALL = 0.1;
/** A time-out stands unless more than both of these went unexcused. */
const UNEXCUSED = { share: 0.25, ms: 1000 };

export interface Watched {
  readonly isShell: boolean;
  readonly limitMs: number;
  waitedMs: number;
}

export class Stalls {
  readonly #watched = new Set<Watched>();
  #source: { readonly waiting: Waiting; readonly devices: readonly string[] } | null = null;
  #timer: NodeJS.Timeout | undefined;
  #lookedAtMs = 0;
  #isTelling = false;
  #untoldMs = 0;

  constructor(
    private readonly machine: Machine,
    private readonly init: InitClient,
  ) {
    machine.on('changed', () => this.#restart());
  }

  /** Null for work that has no time limit. */
  begin(work: Work): Watched | null {
    const limitMs =
      'timeoutMs' in work ? Math.min(work.timeoutMs ?? Infinity, work.cpuTimeoutMs ?? Infinity) : Infinity;
    if (limitMs === Infinity) return null;
    const watched = { isShell: work.kind === 'shell', limitMs, waitedMs: 0 };
    if (this.#source) this.#look();
    this.#watched.add(watched);
    if (this.#source) this.#schedule();
    else this.#restart();
    return watched;
  }

  end(work: Work, watched: Watched | null): void {
    if (watched) {
      this.#look();
      this.#watched.delete(watched);
    }
    // The next in the shell's queue begins only now.
    for (const other of work.kind === 'shell' ? this.#watched : []) if (other.isShell) other.waitedMs = 0;
    if (this.#watched.size === 0) this.#restart();
  }

  /** For a command that timed out, of whose time the guest excused `starvedMs`. */
  review(
    { limitMs, waitedMs }: Watched,
    { durationMs, starvedMs }: { durationMs: number; starvedMs: number },
  ): void {
    const unexcusedMs = waitedMs - starvedMs;
    const hadMs = durationMs - waitedMs;
    if (unexcusedMs <= UNEXCUSED.ms || hadMs >= (1 - UNEXCUSED.share) * limitMs) return;
    throw failure(
      'stalled',
      `The command ran out of time while the node kept its machine waiting for ${Math.round(waitedMs)} ms. ` +
        'Do not score this rollout, and run fewer at once on the node.',
      { details: { starvedMs: waitedMs } },
    );
  }

  #restart(): void {
    clearTimeout(this.#timer);
    this.#source = null;
    if (this.#watched.size === 0 || this.machine.state !== 'running') return;
    const { folder } = this.machine.berth;
    try {
      this.#source = { waiting: new Waiting(pidOf(folder)), devices: sharedDevicesOf(folder) };
    } catch {
      // Its process has ended, which its connections report.
      return;
    }
    this.#lookedAtMs = performance.now();
    this.#schedule();
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    const leastMs = Math.min(...[...this.#watched].map(({ limitMs }) => limitMs));
    const pauseMs = Math.min(Math.max(leastMs / LOOKS_PER_LIMIT, LOOK_MS.least), LOOK_MS.most);
    this.#timer = setTimeout(() => {
      this.#look();
      this.#schedule();
    }, pauseMs).unref();
  }

  #look(): void {
    if (!this.#source) return;
    const { waiting, devices } = this.#source;
    const waitedMs = waiting.look(devices.some((device) => trafficOf(device).inFlight > 0));
    const spanMs = performance.now() - this.#lookedAtMs;
    this.#lookedAtMs += spanMs;
    for (const watched of this.#watched) watched.waitedMs += waitedMs;
    if (waitedMs > FAIR_SHORTFALL * spanMs) this.#untoldMs += waitedMs;
    if (this.#untoldMs < 1 || this.#isTelling) return;
    this.#isTelling = true;
    void this.init
      .ask('excuse', Math.round(this.#untoldMs * 1000))
      .catch(() => {})
      .then(() => (this.#isTelling = false));
    this.#untoldMs = 0;
  }
}
