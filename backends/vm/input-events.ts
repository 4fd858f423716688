// Keys and gestures as QEMU's input events. Each batch is one command, which QEMU takes whole or not at all.
import type { MouseWork, Point } from '../../actors/ports/screen.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Chord } from '../../actors/protocol/keys.js';

export type Batch = readonly { readonly type: 'key' | 'btn' | 'abs'; readonly data: object }[];

export interface ScreenSize {
  readonly width: number;
  readonly height: number;
}

/** A tablet's axes run from 0 to one below this, whatever the screen's size. */
const AXIS_STEPS = 0x8000;
/** Desktops begin a drag only after they have seen the pointer move with the button down. */
const DRAG_MOVES = 10;
/** More keys than this, down and up, can overflow the keyboard's queue of 16 bytes. */
const KEYS_AT_ONCE = 2;

const key = (code: string, down: boolean): Batch => [
  { type: 'key', data: { down, key: { type: 'qcode', data: code } } },
];
const button = (name: string, down: boolean): Batch => [{ type: 'btn', data: { down, button: name } }];

const pressing = (chord: Chord): Batch[] => chord.map((code) => key(code, true));
const releasing = (chord: Chord): Batch[] => chord.toReversed().map((code) => key(code, false));

export function chordBatches(chord: Chord): Batch[] {
  const batches = [...pressing(chord), ...releasing(chord)];
  return chord.length <= KEYS_AT_ONCE ? [batches.flat()] : batches;
}

/** For input that was cut short. Releasing what is up does no harm. */
export function lettingGo(keys: Chord, buttons: readonly string[]): Batch[] {
  return [...buttons.map((name) => button(name, false)), ...releasing([...new Set(keys)])];
}

/** To the middle of the pixel, so that the system's own rounding finds the same one. */
function moveTo({ x, y }: Point, { width, height }: ScreenSize): Batch {
  if (x >= width || y >= height)
    throw failure('invalid', `(${x}, ${y}) is off the screen, which has ${width} by ${height} pixels.`);
  return [
    { type: 'abs', data: { axis: 'x', value: Math.floor(((x + 0.5) * AXIS_STEPS) / width) } },
    { type: 'abs', data: { axis: 'y', value: Math.floor(((y + 0.5) * AXIS_STEPS) / height) } },
  ];
}

const click = (name: string): Batch[] => [button(name, true), button(name, false)];

function gestureBatches({ gesture, from, to, down, button: name }: MouseWork, size: ScreenSize): Batch[] {
  switch (gesture) {
    case 'move':
      return [];
    case 'click':
      return click(name);
    case 'double-click':
      return [...click(name), ...click(name)];
    case 'scroll':
      return Array.from({ length: Math.abs(down) }, () => click(down > 0 ? 'wheel-down' : 'wheel-up')).flat();
    case 'drag': {
      const arrival = moveTo(to, size);
      const way = Array.from({ length: DRAG_MOVES - 1 }, (_, index) => {
        const along = (axis: keyof Point): number =>
          Math.round(from[axis] + ((to[axis] - from[axis]) * (index + 1)) / DRAG_MOVES);
        return moveTo({ x: along('x'), y: along('y') }, size);
      });
      return [button(name, true), ...way, arrival, button(name, false)];
    }
  }
}

/** Throws `invalid` for a place that is off the screen. */
export function mouseBatches(work: MouseWork, size: ScreenSize): Batch[] {
  return [
    ...pressing(work.hold),
    moveTo(work.from, size),
    ...gestureBatches(work, size),
    ...releasing(work.hold),
  ];
}
