// The fields of the steps that work a full VM from outside: its screen, keyboard, mouse and serial port.
import { z } from 'zod';
import * as field from './fields.js';
import { chordNamed, chordTyping } from './keys.js';

/** docs/limits.md states them. */
export const SCREEN_LIMITS = {
  typedChars: 16_384,
  chords: 1024,
  keyDelayMs: 10_000,
  pixels: 16_384,
  wheelClicks: 1000,
  serialWriteBytes: 64 * 1024,
  serialUntilBytes: 4096,
  /** How much of the serial port's latest output is kept. One read can give all of it. */
  serialLogBytes: 1024 * 1024,
} as const;

export const SCREEN_DEFAULTS = { keyDelayMs: 10, serialTimeoutMs: 60_000 } as const;

const typed = field.text.max(SCREEN_LIMITS.typedChars).superRefine((text, context) => {
  const stranger = [...text].find((character) => !chordTyping(character));
  if (stranger === undefined) return;
  context.addIssue(
    `has ${JSON.stringify(stranger)}, which no key of a US keyboard types. Use printable ASCII, "\\n" and "\\t"`,
  );
});

const chord = field.text.max(128).superRefine((name, context) => {
  if (chordNamed(name)) return;
  context.addIssue(`${JSON.stringify(name)} is no key. Write one like "a", "Enter", "F5" or "ctrl+c"`);
});

const pixel = field.count.max(SCREEN_LIMITS.pixels - 1);
const wheel = z.int().min(-SCREEN_LIMITS.wheelClicks).max(SCREEN_LIMITS.wheelClicks);

export const keyboardFields = {
  text: typed.nullish(),
  keys: z.array(chord).min(1).max(SCREEN_LIMITS.chords).nullish(),
  delayMs: z.number().min(0).max(SCREEN_LIMITS.keyDelayMs).nullish(),
};

export const mouseFields = {
  gesture: z.enum(['move', 'click', 'double-click', 'drag', 'scroll']),
  x: pixel,
  y: pixel,
  toX: pixel.nullish(),
  toY: pixel.nullish(),
  /** Clicks of the wheel. Negative is up. QEMU's tablets have no wheel that turns sideways. */
  down: wheel.nullish(),
  button: z.enum(['left', 'middle', 'right']).nullish(),
  /** Keys that are down throughout. */
  hold: chord.nullish(),
};

export const serialFields = {
  write: field.bytes
    .refine(
      (data) => data.length <= SCREEN_LIMITS.serialWriteBytes,
      `must be at most ${SCREEN_LIMITS.serialWriteBytes} bytes`,
    )
    .nullish(),
  offset: field.count.nullish(),
  until: field.systemText(SCREEN_LIMITS.serialUntilBytes).min(1).nullish(),
  timeoutMs: field.durationMs.nullish(),
};

type Keyboard = z.infer<z.ZodObject<typeof keyboardFields>>;
type Mouse = z.infer<z.ZodObject<typeof mouseFields>>;
type Serial = z.infer<z.ZodObject<typeof serialFields>>;

export function checkKeyboard({ text, keys }: Keyboard, context: z.RefinementCtx): void {
  if ((text == null) === (keys == null)) context.addIssue('needs either "text" or "keys"');
}

export function checkMouse(mouse: Mouse, context: z.RefinementCtx): void {
  const { gesture, toX, toY, down, button } = mouse;
  if (gesture === 'drag' ? toX == null || toY == null : (toX ?? toY) != null)
    context.addIssue('"toX" and "toY" are for a drag, which needs both');
  if ((gesture === 'scroll') !== (down != null)) context.addIssue('"down" is for a scroll, which needs it');
  if (button != null && (gesture === 'move' || gesture === 'scroll'))
    context.addIssue(`a ${gesture} has no "button"`);
}

export function checkSerial({ write, offset, until, timeoutMs }: Serial, context: z.RefinementCtx): void {
  if (write != null && (offset ?? until) != null) context.addIssue('either writes or reads');
  if (timeoutMs != null && (write ?? until) == null)
    context.addIssue('"timeoutMs" needs "until": a plain read does not wait');
}

/** What a read of the serial port records, as MessagePack. */
export interface SerialPiece {
  /** Of `data`, among all the bytes ever sent. Past the one asked for only if the log has dropped those between. */
  readonly offset: number;
  readonly data: Uint8Array;
  /** `data` ends with the text that was waited for. */
  readonly found: boolean;
}
