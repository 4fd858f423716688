// Parsers for the values of flags. Each refusal shows a value that would do.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { InvalidArgumentError } from 'commander';

const DURATION_UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const SIZE_UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };
const DECIMAL_SIZE_UNITS = { kB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12 };

function quantity(text: string, units: Record<string, number>, example: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/i.exec(text.trim()) ?? [];
  const scale = Object.entries(units).find(([name]) => name.toLowerCase() === unit.toLowerCase())?.[1];
  const value = Math.round(Number(amount) * (scale ?? NaN));
  if (Number.isSafeInteger(value) && value > 0) return value;
  throw new InvalidArgumentError(
    `Give a number above zero and a unit (${Object.keys(units).join(', ')}), as in ${example}.`,
  );
}

/** In milliseconds. */
export function duration(text: string): number {
  return quantity(text, DURATION_UNITS, '90s');
}

/** In bytes. */
export function size(text: string): number {
  return quantity(text, { ...SIZE_UNITS, ...DECIMAL_SIZE_UNITS }, '20GiB');
}

/** In MiB. */
export function memory(text: string): number {
  return Math.ceil(size(text) / SIZE_UNITS.MiB);
}

export function whole(min: number, max = 1_000_000_000): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
  };
}

export function positive(text: string): number {
  if (/^\d*\.?\d+$/.test(text) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError('Give a number above zero, as in 0.5.');
}

export function notNegative(text: string): number {
  if (/^\d*\.?\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give zero or a number above it, as in 0.7.');
}

export function existingFile(text: string): string {
  if (existsSync(text)) return resolve(text);
  throw new InvalidArgumentError('There is no such file.');
}

/** For a flag that may be repeated. */
export function each(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/** The entries of a network's `allow`, which the SDK checks. */
export function allowed(text: string, earlier?: { allow: string[] }): { allow: string[] } {
  return { allow: [...(earlier?.allow ?? []), ...text.split(',').map((entry) => entry.trim())] };
}

/** For a flag that may be repeated. The value may hold "=" too. */
export function pairs(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const split = text.indexOf('=');
  if (split < 1) throw new InvalidArgumentError('Give KEY=VALUE, as in job=run7.');
  const [key, value] = [text.slice(0, split), text.slice(split + 1)];
  if (Object.hasOwn(earlier, key) && earlier[key] !== value) {
    throw new InvalidArgumentError(`"${key}" is already "${earlier[key]}", and a key has one value.`);
  }
  return { ...earlier, [key]: value };
}

/** With the letter of a binary unit, as in 512M or 1.5G. */
export function showMemory(sizeMb: number): string {
  if (sizeMb < 1000) return sizeMb < 0.5 ? '0' : `${Math.round(sizeMb)}M`;
  return sizeMb < 1000 * 1024 ? `${(sizeMb / 1024).toFixed(1)}G` : `${(sizeMb / 2 ** 20).toFixed(1)}T`;
}

/** As in 512 B or 1.5 GiB. */
export function showSize(sizeBytes: number): string {
  const [unit, scale] = Object.entries(SIZE_UNITS).findLast(([, bytes]) => sizeBytes >= bytes) ?? [];
  return scale ? `${(sizeBytes / scale).toFixed(1)} ${unit}` : `${sizeBytes} B`;
}

/** In the largest unit that it fills, rounded down. */
export function showDuration(durationMs: number): string {
  const [unit, scale] = Object.entries(DURATION_UNITS).findLast(([, ms]) => durationMs >= ms) ?? ['ms', 1];
  return `${Math.floor(Math.max(0, durationMs) / scale)}${unit}`;
}
