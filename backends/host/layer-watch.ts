// Knows which layers' devices have failed a read, and which are waiting for a shared store.
//
// Failures are numbered, and kept for the next daemon. The kernel's log names the devices, until it reaches its limit
// and goes blind. If a shared layer helped to fill it, every shared layer that is read meanwhile counts as failed.
// If other devices filled it, such a layer is probed.
import { join } from 'node:path';
import { z } from 'zod';
import type { Logger } from '../../actors/ports/world.js';
import { PROBE_SECTORS, answers, sequenceOf, trafficOf } from './loop-devices.js';
import { LOG_LIMIT, type News, ReadErrorLog } from './read-errors.js';
import { readRecord, writeRecord } from './records.js';

const LOOK_MS = 250;
const PRUNE_MS = 60_000;
/** A device that ends no read for this long is hung, which no workload can bring about. */
export const HUNG_MS = 10_000;

const watchRecord = z.object({
  cursor: z.int(),
  count: z.int(),
  /** The number of each device's latest failure. */
  failed: z.record(z.string(), z.int()),
  /** The devices on a shared store, with their sequence numbers. */
  shared: z.record(z.string(), z.string().nullable()),
});
type WatchRecord = z.infer<typeof watchRecord>;

interface Reading {
  sectors: number;
  movedAtMs: number;
  hungAtMs: number;
}

export class LayerWatch {
  /** Called a few times a second, with the shared devices that are being read. */
  onBusy: (devices: ReadonlySet<string>, spanMs: number) => void = () => {};
  readonly #log: ReadErrorLog;
  readonly #readings = new Map<string, Reading>();
  readonly #busy = new Set<string>();
  readonly #probes = new Map<string, Promise<void>>();
  readonly #timers: NodeJS.Timeout[];
  #lines: { readonly loggedAtMs: number; readonly isOwn: boolean }[] = [];
  readonly #blindUntilMs = { own: 0, other: 0 };
  #sampledAtMs = 0;
  #tickedAtMs = performance.now();
  #closed = false;

  static async open(folder: string, logger: Logger): Promise<LayerWatch> {
    const file = join(folder, 'layer-reads.json');
    return new LayerWatch(file, await readRecord(file, watchRecord), logger);
  }

  private readonly record: WatchRecord;

  private constructor(
    private readonly file: string,
    earlier: WatchRecord | null,
    private readonly logger: Logger,
  ) {
    this.record = earlier ?? { cursor: -1, count: 0, failed: {}, shared: {} };
    this.#log = new ReadErrorLog(this.record.cursor);
    if (!this.#log.isOpen)
      logger.warn({}, 'cannot read /dev/kmsg, so a failed read of a layer may go unnoticed');
    if (!earlier) {
      this.#log.readOn();
      this.#save();
    }
    this.#prune();
    this.look();
    this.#recallLimit();
    this.#timers = [setInterval(() => this.#tick(), LOOK_MS), setInterval(() => this.#prune(), PRUNE_MS)];
    for (const timer of this.#timers) timer.unref();
  }

  /** Takes in what has happened, and gives the number of the latest failure. */
  look(): number {
    if (this.#closed) return this.record.count;
    this.#note(this.#log.readOn());
    if (Math.max(this.#blindUntilMs.own, this.#blindUntilMs.other) >= this.#sampledAtMs) this.#sample();
    return this.record.count;
  }

  /** Follows a device whose file is on a shared store. */
  follow(device: string): void {
    const sequence = sequenceOf(device);
    if (this.record.shared[device] === sequence) return;
    this.record.shared[device] = sequence;
    this.#readings.set(device, { ...trafficOf(device), movedAtMs: performance.now(), hungAtMs: -Infinity });
    this.#save();
  }

  failedSince(device: string, count: number): boolean {
    return (this.record.failed[device] ?? 0) > count;
  }

  hungSince(device: string, atMs: number): boolean {
    return (this.#readings.get(device)?.hungAtMs ?? -Infinity) >= atMs;
  }

  /** After this, `failedSince` covers every read of the devices that had ended before it. */
  async settle(devices: readonly string[]): Promise<void> {
    this.look();
    if (this.#probes.size > 0) await Promise.all(devices.flatMap((device) => this.#probes.get(device) ?? []));
  }

  close(): void {
    if (this.#closed) return;
    this.look();
    this.#save();
    this.#closed = true;
    for (const timer of this.#timers) clearInterval(timer);
    this.#log.close();
  }

  #isShared(device: string): boolean {
    return device in this.record.shared && this.record.shared[device] === sequenceOf(device);
  }

  #note({ errors, incomplete }: News): void {
    const now = performance.now();
    if (incomplete) this.#blindUntilMs.other = Math.max(this.#blindUntilMs.other, now);
    for (const { device, kind, loggedAtMs } of errors) {
      if (kind !== 'other' && device.startsWith('loop')) this.record.failed[device] = ++this.record.count;
      if (kind !== 'damage') this.#countLine(device, loggedAtMs, now);
    }
    if (errors.length > 0) this.#save();
  }

  /** `loggedAtMs` is on the log's clock, and `atMs` on this process's. */
  #countLine(device: string, loggedAtMs: number, atMs: number): void {
    this.#lines = [...this.#lines, { loggedAtMs, isOwn: this.#isShared(device) }].slice(-LOG_LIMIT.lines);
    const leftMs = this.#lines[0]!.loggedAtMs + LOG_LIMIT.windowMs - loggedAtMs;
    if (this.#lines.length < LOG_LIMIT.lines || leftMs < 0) return;
    const cause = this.#lines.some(({ isOwn }) => isOwn) ? 'own' : 'other';
    this.#blindUntilMs[cause] = Math.max(this.#blindUntilMs[cause], atMs + leftMs);
  }

  /** Lines from before this daemon count against the log's limit too, so it may be blind already. */
  #recallLimit(): void {
    const log = new ReadErrorLog(-1);
    const { errors } = log.readOn(this.#log.cursor);
    log.close();
    const sinceBootMs = Number(process.hrtime.bigint()) / 1e6;
    this.#lines = [];
    for (const { device, kind, loggedAtMs } of errors) {
      const ageMs = Math.max(0, sinceBootMs - loggedAtMs);
      if (kind !== 'damage') this.#countLine(device, loggedAtMs, performance.now() - ageMs);
    }
  }

  #sample(): void {
    const [since, now, count] = [this.#sampledAtMs, performance.now(), this.record.count];
    this.#sampledAtMs = now;
    for (const device of Object.keys(this.record.shared)) {
      const { sectors, inFlight } = trafficOf(device);
      // What was read under an earlier daemon is not known.
      const reading = this.#readings.get(device) ?? { sectors: -1, movedAtMs: now, hungAtMs: -Infinity };
      this.#readings.set(device, reading);
      const moved = sectors !== reading.sectors;
      reading.sectors = sectors;
      if (moved || inFlight > 0) this.#busy.add(device);
      if (moved || inFlight === 0) reading.movedAtMs = now;
      else if (now - reading.movedAtMs >= HUNG_MS) reading.hungAtMs = now;
      if (!moved || !this.#isShared(device)) continue;
      if (this.#blindUntilMs.own > since) this.record.failed[device] = ++this.record.count;
      else if (this.#blindUntilMs.other > since) this.#probe(device, reading);
    }
    if (this.record.count > count) this.#save();
  }

  #probe(device: string, reading: Reading): void {
    if (this.#probes.has(device)) return;
    const { sectors } = reading;
    const probe = answers(device).then((good) => {
      this.#probes.delete(device);
      // The probe's own reads must not call for another, and those that others made meanwhile must.
      if (good) return void (reading.sectors = sectors + PROBE_SECTORS);
      this.record.failed[device] = ++this.record.count;
      this.#save();
    });
    this.#probes.set(device, probe);
  }

  #tick(): void {
    this.#note(this.#log.readOn());
    this.#sample();
    if (this.#busy.size > 0) this.onBusy(this.#busy, this.#sampledAtMs - this.#tickedAtMs);
    this.#busy.clear();
    this.#tickedAtMs = this.#sampledAtMs;
  }

  #prune(): void {
    for (const device of Object.keys(this.record.shared)) {
      if (this.#isShared(device)) continue;
      delete this.record.shared[device];
      this.#readings.delete(device);
    }
  }

  /** A full disk must not change a verdict. The next daemon then reads the same lines again. */
  #save(): void {
    if (this.#closed) return;
    try {
      writeRecord(this.file, { ...this.record, cursor: this.#log.cursor });
    } catch (err) {
      this.logger.warn({ err }, 'cannot keep the record of failed reads');
    }
  }
}
