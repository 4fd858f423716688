import { sha256 } from '../../actors/protocol/codec.js';

/** JSON with sorted keys and no null fields; bytes are `<hex>`, and NaN and the infinities are spelt out. */
function canonical(value: unknown): string {
  if (value == null) return 'null';
  if (typeof value === 'string') return JSON.stringify(value);
  if (typeof value !== 'object') return String(value);
  if (value instanceof Uint8Array) return `<${Buffer.from(value).toString('hex')}>`;
  if (Array.isArray(value)) return `[${Array.from(value, canonical).join(',')}]`;
  const fields = Object.entries(value)
    .filter(([, inner]) => inner != null)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([key, inner]) => `${JSON.stringify(key)}:${canonical(inner)}`);
  return `{${fields.join(',')}}`;
}

/**
 * Equal for plain values that are equal: the order of keys does not matter, and absent equals null.
 * Journals hold these digests, so a change here would make every recorded `remember` diverge.
 */
export function digestOf(value: unknown): string {
  return sha256(canonical(value));
}
