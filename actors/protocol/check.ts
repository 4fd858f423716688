import type { z } from 'zod';
import { failure } from './errors.js';
import { LIMITS } from './limits.js';

const PROBLEMS_SHOWN = 5;

function describe(issue: z.core.$ZodIssue, parents: readonly PropertyKey[] = []): string[] {
  const path = [...parents, ...issue.path];
  const at = (...more: string[]): string => JSON.stringify([...path, ...more].join('.').slice(0, 200));
  if (issue.code === 'unrecognized_keys') return issue.keys.map((key) => `unknown field ${at(key)}`);
  if (issue.code === 'invalid_key') return issue.issues.flatMap((inner) => describe(inner, path));
  const message = issue.message.replace(/^Invalid (input|option): |^Too (big|small): /, '');
  return [path.length > 0 ? `${at()}: ${message}` : message];
}

/** What is wrong with a value that failed a schema: one line a problem, each naming its field. */
export function problemsOf(error: z.ZodError): string[] {
  return error.issues.flatMap((issue) => describe(issue));
}

/** Returns `value` as `schema` types it, or throws `invalid`. `what` names the value in the message. */
export function check<S extends z.ZodType>(schema: S, value: unknown, what: string): z.infer<S> {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw failure(
    'invalid',
    `Invalid ${what}: ${problemsOf(parsed.error).slice(0, PROBLEMS_SHOWN).join('; ')}.`,
  );
}

/** Throws `invalid` unless `value` comes back from MessagePack as it went in, in any language. */
export function checkPlain(value: unknown, what: string, path: readonly string[] = []): void {
  const refuse = (problem: string): never => {
    const where = path.length > 0 ? ` at ${JSON.stringify(path.join('.').slice(0, 200))}` : '';
    throw failure(
      'invalid',
      `Invalid ${what}${where}: ${problem}. Use null, booleans, numbers, text, bytes, arrays and plain objects.`,
    );
  };
  if (value == null || value instanceof Uint8Array) return;
  if (['string', 'number', 'boolean'].includes(typeof value)) return;
  if (typeof value !== 'object') return refuse(`a ${typeof value} cannot be stored`);
  if (path.length >= LIMITS.nesting) refuse(`it nests deeper than ${LIMITS.nesting} levels`);
  const prototype: unknown = Object.getPrototypeOf(value);
  if (!Array.isArray(value) && prototype !== Object.prototype && prototype !== null) {
    refuse(`a ${value.constructor?.name ?? 'class instance'} cannot be stored`);
  }
  for (const [key, inner] of Object.entries(value)) {
    if (key === '__proto__') refuse('the key "__proto__" cannot be stored');
    if (typeof inner !== 'number' && typeof inner !== 'string') checkPlain(inner, what, [...path, key]);
  }
}
