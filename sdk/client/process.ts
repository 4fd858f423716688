// Background processes and terminals. Each is named by the number of the step that started it.
import { z } from 'zod';
import { terminalSize, type SignalName } from '../../actors/protocol/actions.js';
import { check } from '../../actors/protocol/check.js';
import { count } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { abandonable } from './abort.js';
import { bytesOf, onlySignal, takeSignal } from './arguments.js';
import { readOutput, type Offsets } from './output.js';
import { outgoing } from './payloads.js';
import { commandResult, throwIfFailed } from './results.js';
import { planStep, type Steps } from './steps.js';
import type { CommandResult, Data, OutputChunk, OutputOptions, StepOptions, WaitOptions } from './types.js';

const offsets = z.strictObject({ stdoutOffset: count.nullish(), stderrOffset: count.nullish() });
const size = z.strictObject(terminalSize);

/** Each call is a step. The process must have been spawned with `keepStdinOpen`. */
export class Stdin {
  readonly #steps: Steps;
  readonly #step: number;

  /** @internal */
  constructor(steps: Steps, step: number) {
    this.#steps = steps;
    this.#step = step;
  }

  async write(data: Data, options?: StepOptions): Promise<void> {
    const { payload, upload } = outgoing(bytesOf(data, 'data of stdin.write'), 'data of stdin.write');
    const fields = { kind: 'input', step: this.#step, data: payload, end: null };
    return this.#steps.perform(planStep('stdin.write', fields, options, upload));
  }

  async end(options?: StepOptions): Promise<void> {
    const fields = { kind: 'input', step: this.#step, data: new Uint8Array(), end: true };
    return this.#steps.perform(planStep('stdin.end', fields, options));
  }
}

export class Process {
  readonly #steps: Steps;
  readonly #replayed: boolean;

  /** @internal */
  constructor(
    steps: Steps,
    /** Pass it to `box.process()` to get this process again, from any client. */
    readonly step: number,
    replayed: boolean,
  ) {
    this.#steps = steps;
    this.#replayed = replayed;
  }

  get stdin(): Stdin {
    return new Stdin(this.#steps, this.step);
  }

  /** Its result, however often it is asked for. Throws if it could not be started. Not a step, but it wakes. */
  async wait(options?: WaitOptions): Promise<CommandResult> {
    const signal = onlySignal(options, 'wait');
    const result = this.#steps
      .wait(this.step, signal, true)
      .then((end) => commandResult(this.#steps, { ...end, replayed: this.#replayed }, signal));
    return abandonable(result, signal);
  }

  /** Signals it and its descendants. No harm if it has ended. */
  async kill(signal: SignalName = 'SIGKILL', options?: StepOptions): Promise<void> {
    return this.#steps.perform(planStep('kill', { kind: 'signal', step: this.step, signal }, options));
  }

  /** Its output from the offsets on, until it ends. Throws as `wait` would. Not a step. */
  output(options?: OutputOptions): AsyncGenerator<OutputChunk, void> {
    const [signal, rest] = takeSignal(options, 'output');
    const { stdoutOffset, stderrOffset } = check(offsets, rest, 'options of output');
    const from = { stdoutOffset: stdoutOffset ?? 0, stderrOffset: stderrOffset ?? 0 };
    return this.#follow(from, signal);
  }

  async *#follow(from: Offsets, signal: AbortSignal | null): AsyncGenerator<OutputChunk, void> {
    yield* readOutput(this.#steps, this.step, from, signal);
    // Output that our failure cut short must not look complete.
    throwIfFailed(await abandonable(this.#steps.wait(this.step, signal), signal));
  }
}

/** Only its opening is recorded. What it prints comes as `stdout`. */
export class Terminal extends Process {
  readonly #steps: Steps;
  /** Counts from 0 on replay too, so the same code types nothing twice. Null after a write of unknown fate. */
  #typedBytes: number | null = 0;
  #lastCall: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(steps: Steps, step: number, replayed: boolean) {
    super(steps, step, replayed);
    this.#steps = steps;
  }

  /** Types. Writes arrive once each, in call order, and are dropped once the terminal has ended. */
  async write(data: Data, options?: WaitOptions): Promise<void> {
    const signal = onlySignal(options, 'write');
    const bytes = bytesOf(data, 'data of write');
    return abandonable(
      this.#inOrder(() => this.#type(bytes)),
      signal,
    );
  }

  async resize(
    to: { readonly columns: number; readonly rows: number },
    options?: WaitOptions,
  ): Promise<void> {
    const signal = onlySignal(options, 'resize');
    const request = {
      step: this.step,
      token: this.#steps.token,
      size: check(size, to, 'size of the terminal'),
    };
    await abandonable(
      this.#inOrder(() => this.#steps.ask('terminal', request, null)),
      signal,
    );
  }

  #inOrder<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#lastCall.then(work);
    this.#lastCall = result.catch(() => {});
    return result;
  }

  async #type(bytes: Uint8Array): Promise<void> {
    const { step } = this;
    const steps = this.#steps;
    const { token } = steps;
    const start =
      this.#typedBytes ??
      (await steps.ask('terminal', { step, token, offset: 0, data: new Uint8Array() }, null)).offset;
    this.#typedBytes = null;
    for (let taken = 0, stalls = 0; taken < bytes.length;) {
      const data = bytes.subarray(taken, taken + LIMITS.inlineBytes);
      const { offset } = await steps.ask('terminal', { step, token, offset: start + taken, data }, null);
      if (offset > start + taken) {
        taken = offset - start;
        stalls = 0;
      } else {
        await steps.link.pause(steps.link.backoffMs(stalls++));
      }
    }
    this.#typedBytes = start + bytes.length;
  }
}
