// Checks on what callers pass, for the parts that never reach the wire's own schemas.
import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import type { WaitOptions } from './types.js';

const waitOptions = z.strictObject({
  signal: z.custom<AbortSignal>((value) => value instanceof AbortSignal, 'must be an AbortSignal').nullish(),
});

/** Parts the signal from the other options, and throws its reason if it has aborted already. */
export function takeSignal<T extends WaitOptions>(
  options: T | null | undefined,
  call: string,
): [AbortSignal | null, Omit<T, 'signal'>] {
  if (options != null && (typeof options !== 'object' || Array.isArray(options))) {
    throw failure('invalid', `Invalid options of ${call}: expected an object.`);
  }
  const { signal, ...rest } = options ?? ({} as T);
  if (signal == null) return [null, rest];
  check(waitOptions, { signal }, `options of ${call}`);
  signal.throwIfAborted();
  return [signal, rest];
}

/** For a call that has no other option. */
export function onlySignal(options: WaitOptions | null | undefined, call: string): AbortSignal | null {
  const [signal, rest] = takeSignal(options, call);
  refuseUnknown(rest, call);
  return signal;
}

export function refuseUnknown(rest: object, call: string): void {
  const [unknown] = Object.keys(rest);
  if (unknown === undefined) return;
  throw failure('invalid', `Invalid options of ${call}: unknown field ${JSON.stringify(unknown)}.`);
}

/** Joins a call's own fields to its options, which may not replace any of them. */
export function withOptions(fields: object, options: object, call: string): object {
  for (const name of Object.keys(options)) if (name in fields) refuseUnknown({ [name]: true }, call);
  return { ...fields, ...options };
}

export function checkFunction(value: unknown, what: string): void {
  if (typeof value !== 'function') throw failure('invalid', `Invalid ${what}: expected a function.`);
}

/** A copy, so that the caller may change its own bytes as soon as the call returns. */
export function bytesOf(data: unknown, what: string): Buffer {
  if (typeof data === 'string') return Buffer.from(data);
  if (data instanceof Uint8Array) return Buffer.from(data);
  throw failure('invalid', `Invalid ${what}: expected text or bytes.`);
}
