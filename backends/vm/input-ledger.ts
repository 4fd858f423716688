// Which input has been sent to a machine, for whichever daemon asks. A step is written down before any of it is sent.
import { join } from 'node:path';
import { z } from 'zod';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { readRecord, writeRecord } from '../host/records.js';

const FILE = 'input.json';

const entries = z.object({
  /** The highest step that has begun to send. */
  begun: z.int(),
  /** Steps that were sent whole, and whose end may not be in the journal yet. */
  sent: z.array(z.int()),
});
type Entries = z.infer<typeof entries>;

export class InputLedger {
  private constructor(
    private readonly path: string,
    private entries: Entries,
  ) {}

  static async open(folder: string, openSteps: readonly number[]): Promise<InputLedger> {
    const { begun, sent } = (await readRecord(join(folder, FILE), entries)) ?? { begun: 0, sent: [] };
    return new InputLedger(join(folder, FILE), {
      begun,
      sent: sent.filter((step) => openSteps.includes(step)),
    });
  }

  get begun(): number {
    return this.entries.begun;
  }

  wasSent(number: number): boolean {
    return this.entries.sent.includes(number);
  }

  begin(number: number): void {
    const next = { ...this.entries, begun: number };
    try {
      writeRecord(this.path, next);
    } catch (error) {
      throw failure(
        'host-disk',
        `The node could not note the input, and sent none of it (${messageOf(error)}).`,
      );
    }
    this.entries = next;
  }

  finish(number: number): void {
    this.entries = { ...this.entries, sent: [...this.entries.sent, number] };
    try {
      writeRecord(this.path, this.entries);
    } catch {
      // Only a daemon that follows needs it, and that one then says that it does not know.
    }
  }

  forget(number: number): void {
    this.entries = { ...this.entries, sent: this.entries.sent.filter((step) => step !== number) };
  }
}
