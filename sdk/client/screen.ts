// A full VM's keyboard, mouse and serial port. Each call is a step.
import { decode } from '../../actors/protocol/codec.js';
import type { SerialPiece } from '../../actors/protocol/screen.js';
import { bytesOf } from './arguments.js';
import { fetchPayload } from './payloads.js';
import { dataOf, textOf } from './results.js';
import { planStep, type Steps } from './steps.js';
import type {
  ButtonOptions,
  Data,
  KeyboardOptions,
  MouseOptions,
  ScrollOptions,
  SerialOutput,
  SerialReadOptions,
  SerialWriteOptions,
} from './types.js';

export class Keyboard {
  readonly #steps: Steps;

  /** @internal */
  constructor(steps: Steps) {
    this.#steps = steps;
  }

  /** Types printable ASCII, "\n" and "\t", as on a US keyboard. */
  async type(text: string, options?: KeyboardOptions): Promise<void> {
    return this.#steps.perform(planStep('keyboard.type', { kind: 'keyboard', text }, options));
  }

  /** Presses and releases a key, such as "Enter", or a chord, such as "ctrl+c"; or several, one after another. */
  async press(keys: string | readonly string[], options?: KeyboardOptions): Promise<void> {
    const fields = { kind: 'keyboard', keys: typeof keys === 'string' ? [keys] : keys };
    return this.#steps.perform(planStep('keyboard.press', fields, options));
  }
}

/** Places are pixels of a screenshot, from its top left corner. */
export class Mouse {
  readonly #steps: Steps;

  /** @internal */
  constructor(steps: Steps) {
    this.#steps = steps;
  }

  move(x: number, y: number, options?: MouseOptions): Promise<void> {
    return this.#perform('move', { gesture: 'move', x, y }, options);
  }

  click(x: number, y: number, options?: ButtonOptions): Promise<void> {
    return this.#perform('click', { gesture: 'click', x, y }, options);
  }

  doubleClick(x: number, y: number, options?: ButtonOptions): Promise<void> {
    return this.#perform('doubleClick', { gesture: 'double-click', x, y }, options);
  }

  drag(x: number, y: number, toX: number, toY: number, options?: ButtonOptions): Promise<void> {
    return this.#perform('drag', { gesture: 'drag', x, y, toX, toY }, options);
  }

  scroll(x: number, y: number, options: ScrollOptions): Promise<void> {
    return this.#perform('scroll', { gesture: 'scroll', x, y }, options);
  }

  async #perform(call: string, fields: object, options: MouseOptions | undefined): Promise<void> {
    return this.#steps.perform(planStep(`mouse.${call}`, { kind: 'mouse', ...fields }, options));
  }
}

export function serialOutput(recorded: Uint8Array): SerialOutput {
  const { offset, data, found } = decode(recorded) as SerialPiece;
  return { text: textOf(data), data, offset, nextOffset: offset + data.length, found };
}

export class Serial {
  readonly #steps: Steps;

  /** @internal */
  constructor(steps: Steps) {
    this.#steps = steps;
  }

  async write(data: Data, options?: SerialWriteOptions): Promise<void> {
    const fields = { kind: 'serial', write: bytesOf(data, 'data of serial.write') };
    return this.#steps.perform(planStep('serial.write', fields, options));
  }

  /** What the machine has sent, from `offset` on. With `until`, it waits for that text and ends with it. */
  async read(options?: SerialReadOptions): Promise<SerialOutput> {
    const plan = planStep('serial.read', { kind: 'serial', write: null }, options);
    return this.#steps.complete(plan, async (end) =>
      serialOutput(await fetchPayload(this.#steps, dataOf(end), plan.signal)),
    );
  }
}
