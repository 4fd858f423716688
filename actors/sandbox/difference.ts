import { sha256 } from '../protocol/codec.js';
import { failure, type RollboxError } from '../protocol/errors.js';

export interface Difference {
  readonly field: string;
  readonly recorded: string;
  readonly now: string;
}

const SHOWN_CHARS = 200;
const SHOWN_FIELDS = 8;

type Fields = Readonly<Record<string, unknown>>;

const isMap = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** One text for equal values, whether bytes came inline or as a blob. Null for a map. */
function canonical(value: unknown): string | null {
  if (value == null) return 'nothing';
  if (value instanceof Uint8Array) return `${value.length} bytes, SHA-256 ${sha256(value)}`;
  if (!isMap(value)) return JSON.stringify(value);
  return typeof value.sizeBytes === 'number'
    ? `${value.sizeBytes} bytes, SHA-256 ${String(value.blob)}`
    : null;
}

/** Cuts two long texts down to the place where they part. */
function excerpts(recorded: string, now: string): { recorded: string; now: string } {
  let shared = 0;
  while (shared < recorded.length && recorded[shared] === now[shared]) shared++;
  const from =
    Math.max(recorded.length, now.length) > SHOWN_CHARS ? Math.max(0, shared - SHOWN_CHARS / 4) : 0;
  const cut = (text: string): string =>
    (from > 0 ? '…' : '') +
    text.slice(from, from + SHOWN_CHARS) +
    (text.length > from + SHOWN_CHARS ? '…' : '');
  return { recorded: cut(recorded), now: cut(now) };
}

/** Compares by value, field by field. An absent field equals null. */
export function differences(recorded: unknown, now: unknown, field = ''): Difference[] {
  const [left, right] = [canonical(recorded), canonical(now)];
  if (left !== null || right !== null) {
    if (left === right) return [];
    return [{ field, ...excerpts(left ?? JSON.stringify(recorded), right ?? JSON.stringify(now)) }];
  }
  const [before, after] = [
    new Map(Object.entries(recorded as Fields)),
    new Map(Object.entries(now as Fields)),
  ];
  return [...new Set([...before.keys(), ...after.keys()])].flatMap((name) =>
    differences(before.get(name), after.get(name), field ? `${field}.${name}` : name),
  );
}

/** `what` is the subject of the first sentence, such as `step 4 of "run7/task42"`. */
export function diverged(
  what: string,
  all: readonly Difference[],
  advice: string,
  step?: unknown,
): RollboxError {
  const shown = all.slice(0, SHOWN_FIELDS).map((one) => ({ ...one, field: one.field.slice(0, SHOWN_CHARS) }));
  const width = Math.max(...shown.map(({ field }) => field.length));
  const rows = shown.flatMap(({ field, recorded, now }) => [
    `  ${field.padEnd(width)}   recorded  ${recorded}`,
    `  ${' '.repeat(width)}   now       ${now}`,
  ]);
  return failure('diverged', [`diverged: ${what} is not what was recorded.`, ...rows, advice].join('\n'), {
    details: { step: step ?? null, differences: shown },
  });
}
