// Screen steps: from the action to the backend's work, and from what that gives to a result fit for the journal.
import type { Guest } from '../ports/backend.js';
import type { ScreenWork, SerialWindow } from '../ports/screen.js';
import type { ScreenAction } from '../protocol/actions.js';
import { encode } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import { chordNamed, chordTyping } from '../protocol/keys.js';
import type { StepResult } from '../protocol/results.js';
import { SCREEN_DEFAULTS, type SerialPiece } from '../protocol/screen.js';
import type { Payloads } from './payloads.js';
import { redactorFor, type Redactor } from './redactor.js';

/** The schema has checked the keys. */
export function screenWorkOf(action: ScreenAction): ScreenWork {
  switch (action.kind) {
    case 'screenshot':
      return action;
    case 'keyboard': {
      const chords = action.keys?.map(chordNamed) ?? [...action.text!].map(chordTyping);
      const delayMs = action.delayMs ?? SCREEN_DEFAULTS.keyDelayMs;
      return { kind: 'keyboard', chords: chords.map((chord) => chord!), delayMs };
    }
    case 'mouse': {
      const { gesture, x, y, toX, toY, down, button, hold } = action;
      return {
        kind: 'mouse',
        gesture,
        from: { x, y },
        to: { x: toX ?? x, y: toY ?? y },
        down: down ?? 0,
        button: button ?? 'left',
        hold: hold ? chordNamed(hold)! : [],
      };
    }
    case 'serial': {
      const timeoutMs = action.timeoutMs ?? SCREEN_DEFAULTS.serialTimeoutMs;
      if (action.write) return { kind: 'serial-write', data: action.write, timeoutMs };
      const until = action.until ? Buffer.from(action.until) : null;
      return { kind: 'serial-read', offset: action.offset ?? 0, until, timeoutMs };
    }
  }
}

/** A secret can begin before the piece, or end after it. What may turn out to be one is left for the next read. */
export function maskSerial(window: SerialWindow, redactor: Redactor | null): SerialPiece {
  const { log, logOffset, start, end, foundAt } = window;
  const found = foundAt !== null;
  const offset = logOffset + start;
  if (!redactor) return { offset, data: log.subarray(start, end), found };
  const masked = redactor.mask(log, { start: logOffset > 0 });
  const settled = log.length - redactor.trailingPart(log);
  // The text that was waited for is the caller's own, and must not be held back.
  if (found && settled < foundAt) masked.fill('*', settled, foundAt);
  return { offset, data: masked.subarray(start, found ? end : Math.min(end, settled)), found };
}

export async function runOnScreen(
  guest: Guest,
  number: number,
  action: ScreenAction,
  payloads: Payloads,
  mayPut: (sizeBytes: number) => void,
): Promise<StepResult> {
  if (!guest.screen) throw failure('unsupported', 'This sandbox has no screen.');
  const result = await guest.screen(number, screenWorkOf(action));
  if (result.kind === 'none') return result;
  const data =
    result.kind === 'picture' ? result.png : encode(maskSerial(result, redactorFor(guest.secretValues)));
  return { kind: 'data', data: await payloads.keep(`step-${number}-data`, [data], mayPut) };
}
