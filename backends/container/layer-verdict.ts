// Keeps the store's faults out of a sandbox's results.
//
// The kernel names the device that failed, not the reader. So a failure counts against every sandbox on that layer
// which may have run meanwhile, and for good: a process that swallowed the error may have left anything behind.
import { join } from 'node:path';
import { z } from 'zod';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { ConnectedGuest, StepFacts, Witness } from '../guest/index.js';
import type { Instruction } from '../host/launcher.js';
import type { LayerDevice } from '../host/layer-mounts.js';
import { HUNG_MS, type LayerWatch } from '../host/layer-watch.js';
import { readRecord, recordHead, writeRecord } from '../host/records.js';
import type { SandboxCgroups } from '../host/sandbox-cgroups.js';

const FILE = 'layers.json';
/** By then a step's processes have finished ending, and its shell has gone back to sleep. */
const QUIET_AFTER_MS = 1000;

/** The guest excuses this much uninterruptible sleep for each MiB that it is told to read back. */
const EXCUSED_MS_PER_MB = 50;
/** It covers a wait until the watch sees it. */
const FIRST_EXCUSE_MS = 1000;

const layerLedger = z.object({
  layers: z.array(z.object({ digest: z.string(), device: z.string(), shared: z.boolean() })),
  /** The failures up to this one did not touch the sandbox. */
  since: z.int(),
});
export type LayerLedger = z.infer<typeof layerLedger>;

/** The launcher writes this, before the guest exists. */
export function firstLedger(folder: string, ledger: LayerLedger): Instruction {
  return ['create', join(folder, FILE), JSON.stringify({ ...recordHead(), ...ledger })];
}

/** A sandbox that an earlier release started has none. */
export async function readLedger(folder: string): Promise<LayerLedger> {
  return (await readRecord(join(folder, FILE), layerLedger)) ?? { layers: [], since: 0 };
}

export function failedLayer(watch: LayerWatch, { layers, since }: LayerLedger): LayerDevice | undefined {
  return layers.find(({ device }) => watch.failedSince(device, since));
}

export function unreadable({ digest }: LayerDevice): RollboxError {
  return failure(
    'layer-unreadable',
    `A read of the layer ${digest} failed while this sandbox was running, so its results cannot be trusted. ` +
      'Do not score this rollout. Check the layer store, and run it again in a new sandbox.',
    { details: { layer: digest } },
  );
}

interface Place {
  readonly folder: string;
  readonly cgroups: SandboxCgroups;
  readonly isNew: boolean;
}

export class LayerVerdicts implements Witness {
  /** Those on a shared store. */
  private readonly shared: readonly string[];
  readonly #devices: readonly string[];
  /** The workload's CPU counter at a moment when no step was open and nothing had failed. */
  #quiet: number | null = null;
  #openSteps = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private ledger: LayerLedger,
    private readonly watch: LayerWatch,
    private readonly place: Place,
  ) {
    this.#devices = ledger.layers.map(({ device }) => device);
    this.shared = ledger.layers.filter(({ shared }) => shared).map(({ device }) => device);
    if (place.isNew) this.#noteQuiet();
  }

  excuseFirstWait(guest: ConnectedGuest): void {
    if (this.shared.length > 0) guest.noteTaken(FIRST_EXCUSE_MS / EXCUSED_MS_PER_MB);
  }

  /** Keeps the time in which the `busy` devices were being read off the clocks of the steps that wait for a disk. */
  excuseWait(guest: ConnectedGuest, busy: ReadonlySet<string>, spanMs: number): void {
    if (this.#openSteps === 0 || !this.shared.some((device) => busy.has(device))) return;
    guest.noteTaken(Math.ceil((2 * spanMs) / EXCUSED_MS_PER_MB));
  }

  begin(): void {
    this.#excuseIfIdle();
    this.#quiet = null;
    this.#openSteps++;
  }

  async end(): Promise<void> {
    this.#openSteps--;
    if (this.shared.length > 0) {
      this.#timer ??= setTimeout(() => this.#noteQuiet(), QUIET_AFTER_MS).unref();
      this.#timer.refresh();
    }
    await this.check();
  }

  /** Throws `layer-unreadable` if a failed read may have touched the sandbox. */
  async check(): Promise<void> {
    this.#excuseIfIdle();
    await this.watch.settle(this.#devices);
    const layer = failedLayer(this.watch, this.ledger);
    if (layer) throw unreadable(layer);
  }

  /** For a command that timed out. Throws `stalled` if it was waiting for a store that hung. */
  reviewTimeOut({ startedAtMs, endedAtMs, starvedMs }: StepFacts): void {
    const beganAtMs = performance.now() - (endedAtMs - startedAtMs);
    if (starvedMs < HUNG_MS / 2 || !this.shared.some((device) => this.watch.hungSince(device, beganAtMs)))
      return;
    throw failure(
      'stalled',
      `The command was killed after it had waited ${Math.round(starvedMs)} ms, during which the layer store hung. ` +
        "Do not score this rollout, and check the store's mount on the node.",
      { details: { starvedMs } },
    );
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #noteQuiet(): void {
    if (this.#openSteps > 0 || this.shared.length === 0) return;
    this.watch.look();
    this.#quiet = failedLayer(this.watch, this.ledger) ? null : this.place.cgroups.cpuUsedUs();
  }

  /** A sandbox that has not run at all has read nothing. */
  #excuseIfIdle(): void {
    if (this.#quiet === null) return;
    const since = this.watch.look();
    if (!failedLayer(this.watch, this.ledger) || this.place.cgroups.cpuUsedUs() !== this.#quiet) return;
    try {
      writeRecord(join(this.place.folder, FILE), { ...this.ledger, since });
      this.ledger = { ...this.ledger, since };
    } catch {
      // An excuse that the next daemon would not know of is not given.
    }
  }
}
