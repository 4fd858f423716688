// A running machine's screen and input devices, through QMP.
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { lostError } from '../guest/link.js';
import { MiB } from '../host/memory-use.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Grant } from '../host/qemu/plan.js';
import type { Batch, ScreenSize } from './input-events.js';
import { Patience } from './patience.js';

export const PICTURE: Grant & { path: string } = { name: 'screen.png', access: 'write', path: 'screen.png' };

/** Several times what the video memory can show. */
const PICTURE_BYTES_MAX = 64 * MiB;
const PNG_START = '89504e470d0a1a0a0000000d49484452';
const RETRY_MS = 20;
/** For how much of its own time a system may leave keys unread before it is taken to have no use for the keyboard. */
const DEAF_AFTER_MS = 10_000;

export class Devices {
  #isDeaf = false;

  /** `untilAwake` resolves when the sandbox is not frozen. */
  constructor(
    private readonly machine: Machine,
    private readonly untilAwake: () => Promise<void>,
  ) {}

  async screenshot(): Promise<Buffer> {
    await this.#call('screendump', { filename: `/vm/${PICTURE.name}`, format: 'png' });
    const path = join(this.machine.berth.folder, PICTURE.path);
    const png = (await stat(path)).size <= PICTURE_BYTES_MAX ? await readFile(path) : Buffer.alloc(0);
    if (png.length > 24 && png.toString('hex', 0, 16) === PNG_START) return png;
    throw failure('internal', 'QEMU gave no picture of the screen. Take another.');
  }

  async screenSize(): Promise<ScreenSize> {
    const png = await this.screenshot();
    return { width: png.readUInt32BE(16), height: png.readUInt32BE(20) };
  }

  async send(events: Batch): Promise<void> {
    if (events.some(({ type }) => type === 'key')) await this.#untilKeysTaken();
    await this.#call('input-send-event', { events });
  }

  /** The keyboard drops what does not fit its queue, so on a busy node keys must wait for the machine. */
  async #untilKeysTaken(): Promise<void> {
    for (let patience: Patience | undefined; ; patience ??= new Patience(this.machine)) {
      // Reading the controller's status changes nothing. Its lowest bit says that a byte is unread.
      const status = await this.#call('human-monitor-command', { 'command-line': 'i /b 0x64' });
      const isUnread = (Number(/= (0x\w+)/.exec(String(status))?.[1]) & 1) === 1;
      this.#isDeaf = isUnread && (this.#isDeaf || (patience?.spentMs() ?? 0) >= DEAF_AFTER_MS);
      if (!isUnread || this.#isDeaf) return;
      await delay(RETRY_MS);
    }
  }

  async #call(command: string, args: object): Promise<unknown> {
    for (; ; await delay(RETRY_MS)) {
      await this.untilAwake();
      try {
        return await this.machine.qmp.call(command, args);
      } catch (error) {
        await this.machine.settled();
        if (this.machine.ending !== null) throw lostError(this.machine.ending);
        // QEMU has taken none of it. The machine stands still for a snapshot, a pause or a disk's sake.
        if (!/VM not running|the machine is saved/.test(messageOf(error))) throw error;
      }
    }
  }
}
