// What a backend with a screen is asked for: the screen actions after defaults.
import type { Chord } from '../protocol/keys.js';

/** In pixels, from the top left corner. */
export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface MouseWork {
  readonly kind: 'mouse';
  readonly gesture: 'move' | 'click' | 'double-click' | 'drag' | 'scroll';
  readonly from: Point;
  readonly to: Point;
  /** Clicks of the wheel. Negative is up. */
  readonly down: number;
  readonly button: 'left' | 'middle' | 'right';
  readonly hold: Chord;
}

export interface SerialReadWork {
  readonly kind: 'serial-read';
  readonly offset: number;
  /** Null: it does not wait. */
  readonly until: Uint8Array | null;
  readonly timeoutMs: number;
}

export type ScreenWork =
  | { readonly kind: 'screenshot' }
  | { readonly kind: 'keyboard'; readonly chords: readonly Chord[]; readonly delayMs: number }
  | MouseWork
  | { readonly kind: 'serial-write'; readonly data: Uint8Array; readonly timeoutMs: number }
  | SerialReadWork;

/** All that is kept of the serial port's output, so that a secret is seen whole, and which part of it was asked for. */
export interface SerialWindow {
  readonly kind: 'serial';
  readonly log: Uint8Array;
  /** How many bytes were sent before `log`. */
  readonly logOffset: number;
  /** These three are places in `log`. */
  readonly start: number;
  readonly end: number;
  readonly foundAt: number | null;
}

export type ScreenResult =
  { readonly kind: 'picture'; readonly png: Uint8Array } | SerialWindow | { readonly kind: 'none' };
