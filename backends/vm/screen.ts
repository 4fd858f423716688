// The screen steps of one machine. They take effect one at a time, in the order of their numbers.
import { EventEmitter, once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { ScreenResult, ScreenWork, SerialReadWork } from '../../actors/ports/screen.js';
import { failure } from '../../actors/protocol/errors.js';
import { lostError } from '../guest/link.js';
import type { Machine } from '../host/qemu/machine.js';
import { Devices } from './devices.js';
import { type Batch, chordBatches, lettingGo, mouseBatches } from './input-events.js';
import type { InputLedger } from './input-ledger.js';
import { SerialPort } from './serial-port.js';
import { Patience } from './patience.js';

/** Systems poll a tablet, and a double click needs all four changes seen. */
const GESTURE_GAP_MS = 25;
const POLL_MS = 20;

type Input = Exclude<ScreenWork, { kind: 'screenshot' | 'serial-read' }>;

const never = new Promise<never>(() => {});

export class Screen {
  readonly #devices: Devices;
  readonly #port: SerialPort;
  readonly #inTurn = pLimit(1);
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #state: 'awake' | 'frozen' | 'close' | 'detach';

  constructor(
    private readonly machine: Machine,
    private readonly ledger: InputLedger,
  ) {
    this.#state = machine.state === 'saved' ? 'frozen' : 'awake';
    this.#devices = new Devices(machine, () => this.#untilAwake());
    this.#port = new SerialPort(machine.berth.folder);
  }

  async run(number: number, work: ScreenWork): Promise<ScreenResult> {
    try {
      if (work.kind === 'serial-read') {
        // It follows earlier input, but its waiting holds up no later step.
        await this.#inTurn(() => {});
        return await this.#read(work);
      }
      return await this.#inTurn(() =>
        work.kind === 'screenshot' ? this.#picture(number) : this.#send(number, work),
      );
    } catch (error) {
      // The next daemon has the last word on it.
      if (this.#state === 'detach') return never;
      throw error;
    }
  }

  /** While it is frozen, steps stand still, and so do their time limits. */
  setFrozen(isFrozen: boolean): void {
    if (this.#isOpen) this.#become(isFrozen ? 'frozen' : 'awake');
  }

  /** As `ConnectedGuest.close` and `detach`. */
  disconnect(how: 'close' | 'detach'): void {
    if (this.#isOpen) this.#port.close();
    this.#become(how);
  }

  get #isOpen(): boolean {
    return this.#state === 'awake' || this.#state === 'frozen';
  }

  #become(state: 'awake' | 'frozen' | 'close' | 'detach'): void {
    this.#state = state;
    this.#changes.emit('changed');
  }

  async #untilAwake(): Promise<void> {
    while (this.#state === 'frozen') await once(this.#changes, 'changed');
    if (!this.#isOpen || this.machine.ending !== null)
      throw lostError(this.machine.ending ?? 'it was destroyed');
  }

  async #picture(number: number): Promise<ScreenResult> {
    if (number < this.ledger.begun) {
      throw failure(
        'outcome-unknown',
        `The node restarted before it had recorded the screenshot of step ${number}, and later input has been sent. Take another.`,
      );
    }
    return { kind: 'picture', png: await this.#devices.screenshot() };
  }

  async #send(number: number, work: Input): Promise<ScreenResult> {
    if (this.ledger.wasSent(number)) return { kind: 'none' };
    if (number <= this.ledger.begun) return this.#giveUp(number, work);
    await this.#untilAwake();
    const gesture = work.kind === 'mouse' ? mouseBatches(work, await this.#devices.screenSize()) : [];
    this.ledger.begin(number);
    if (work.kind === 'mouse') await this.#play(gesture, GESTURE_GAP_MS);
    else if (work.kind === 'keyboard') await this.#play(work.chords.flatMap(chordBatches), work.delayMs);
    else await this.#write(work.data, work.timeoutMs);
    this.ledger.finish(number);
    return { kind: 'none' };
  }

  async #giveUp(number: number, work: Input): Promise<never> {
    if (work.kind === 'mouse') await this.#play(lettingGo(work.hold, [work.button]), 0);
    if (work.kind === 'keyboard') await this.#play(lettingGo(work.chords.flat(), []), 0);
    throw failure(
      'outcome-unknown',
      `The node restarted while it sent the input of step ${number}. The machine got part of it, or all, or none. Do not score this rollout.`,
    );
  }

  async #play(batches: readonly Batch[], gapMs: number): Promise<void> {
    for (const batch of batches) {
      await this.#devices.send(batch);
      await delay(gapMs);
    }
  }

  /** Calls `attempt` until it gives true, or the machine has had `limitMs`. */
  async #poll(limitMs: number, attempt: () => boolean): Promise<boolean> {
    for (const patience = new Patience(this.machine); ; await delay(POLL_MS)) {
      if (this.#state === 'frozen') await this.#untilAwake().then(() => patience.skip());
      if (!this.#isOpen || this.machine.ending !== null) await this.#untilAwake();
      if (attempt()) return true;
      if (patience.spentMs() >= limitMs) return false;
    }
  }

  async #write(data: Uint8Array, timeoutMs: number): Promise<void> {
    let takenBytes = 0;
    if (
      await this.#poll(
        timeoutMs,
        () => (takenBytes += this.#port.offer(data.subarray(takenBytes))) === data.length,
      )
    )
      return;
    throw failure(
      'file-error',
      `The machine is not reading its serial port, which took ${takenBytes} of these ${data.length} bytes.`,
      { details: { errno: 'EAGAIN', takenBytes } },
    );
  }

  async #read(work: SerialReadWork): Promise<ScreenResult> {
    let window!: ReturnType<SerialPort['look']>;
    await this.#poll(work.timeoutMs, () => {
      if (!window || this.#port.sizeBytes !== window.logOffset + window.log.length)
        window = this.#port.look(work);
      return work.until === null || window.foundAt !== null;
    });
    const sizeBytes = window.logOffset + window.log.length;
    if (work.offset <= sizeBytes) return window;
    throw failure(
      'invalid',
      `Offset ${work.offset} is past the ${sizeBytes} bytes that the machine has sent.`,
    );
  }
}
