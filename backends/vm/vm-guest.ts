// The guest port of a full VM: its screen, and the guest inside it if it has one.
import type { Guest, TerminalSize, Work, WorkResult } from '../../actors/ports/backend.js';
import type { PortAnswer, PortCall } from '../../actors/ports/connections.js';
import type { ScreenResult, ScreenWork } from '../../actors/ports/screen.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Accelerator } from '../../actors/protocol/options.js';
import type { OutputPieces } from '../../actors/protocol/results.js';
import { lostError } from '../guest/link.js';
import type { MachineGuest } from '../guest/machine/machine-guest.js';
import type { Machine } from '../host/qemu/machine.js';
import type { InputLedger } from './input-ledger.js';
import { Screen } from './screen.js';

export class VmGuest implements Guest {
  readonly highWater: number;
  readonly #screen: Screen;
  /** With no guest to give them to, they serve only for masking. */
  readonly #secrets = new Set<string>();

  constructor(
    readonly machine: Machine,
    readonly inside: MachineGuest | null,
    private readonly ledger: InputLedger,
  ) {
    this.highWater = Math.max(inside?.highWater ?? 0, ledger.begun);
    this.#screen = new Screen(machine, ledger);
  }

  get accelerator(): Accelerator {
    return this.machine.record.plan.accelerator;
  }

  get secretValues(): readonly string[] {
    return this.inside?.secretValues ?? [...this.#secrets];
  }

  async setSecrets(secrets: Readonly<Record<string, string>>): Promise<void> {
    if (this.inside) return this.inside.setSecrets(secrets);
    for (const value of Object.values(secrets)) this.#secrets.add(value);
  }

  screen(number: number, work: ScreenWork): Promise<ScreenResult> {
    return this.#screen.run(number, work);
  }

  async run(number: number, work: Work): Promise<WorkResult> {
    return this.#requireInside().run(number, work);
  }

  acknowledge(number: number): void {
    this.ledger.forget(number);
    this.inside?.acknowledge(number);
  }

  async output(
    number: number,
    stdoutOffset: number,
    stderrOffset: number,
    waitMs: number,
  ): Promise<OutputPieces> {
    if (this.inside) return this.inside.output(number, stdoutOffset, stderrOffset, waitMs);
    const data = new Uint8Array();
    return { stdout: { offset: stdoutOffset, data }, stderr: { offset: stderrOffset, data } };
  }

  async type(number: number, offset: number, data: Uint8Array): Promise<number> {
    return this.#requireInside().type(number, offset, data);
  }

  async resize(number: number, size: TerminalSize): Promise<void> {
    return this.#requireInside().resize(number, size);
  }

  async port(call: PortCall): Promise<PortAnswer> {
    return this.#requireInside().port(call);
  }

  /** With no guest to stop its processes, the whole machine is saved at once. */
  async freeze(): Promise<void> {
    this.#screen.setFrozen(true);
    await this.#orLost(this.inside?.freeze() ?? this.machine.save());
  }

  async thaw(): Promise<void> {
    await this.#orLost(this.inside?.thaw() ?? this.machine.wake());
    this.#screen.setFrozen(false);
  }

  disconnect(how: 'close' | 'detach'): void {
    this.#screen.disconnect(how);
    this.inside?.disconnect(how);
  }

  async #orLost(work: Promise<void>): Promise<void> {
    await work.catch(async (error: unknown) => {
      await this.machine.settled();
      if (this.machine.ending === null) throw error;
    });
    if (this.machine.ending !== null) throw lostError(this.machine.ending);
  }

  #requireInside(): MachineGuest {
    if (this.inside) return this.inside;
    throw failure(
      'unsupported',
      'This disk has no Rollbox guest, so it runs no commands or file calls, and has no ports. Use the screen, keyboard, mouse and serial port, or install the guest (docs/vms.md) and import the disk with --guest.',
    );
  }
}
