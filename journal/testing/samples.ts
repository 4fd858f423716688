import { randomUUID } from 'node:crypto';
import type { Test } from 'tap';
import type { Journal, Stored } from '../../actors/ports/journal.js';

export type Open<Port> = (t: Test) => Port | Promise<Port>;

export const bytes = (text: string): Uint8Array => Buffer.from(text);
export const text = (data: Uint8Array): string => Buffer.from(data).toString();
export const freshWord = (): string => randomUUID().replaceAll('-', '');
export const freshKey = (shard = 0): string => `sandbox.${shard}.contract.${freshWord()}`;

/** Appends the values in turn, and gives their sequences. */
export async function appendAll(
  journal: Journal,
  key: string,
  values: (string | Uint8Array)[],
  after = 0,
): Promise<number[]> {
  const sequences: number[] = [];
  for (const value of values) {
    const data = typeof value === 'string' ? bytes(value) : value;
    const sequence = await journal.append(key, data, sequences.at(-1) ?? after);
    if (sequence === 'conflict') throw new Error(`An append to ${key} met a conflict.`);
    sequences.push(sequence);
  }
  return sequences;
}

/** Follows pages to the end. */
export async function allPages(page: (after: number) => Promise<Stored[]>, after = 0): Promise<Stored[]> {
  const all: Stored[] = [];
  for (let more; (more = await page(all.at(-1)?.sequence ?? after)).length > 0;) all.push(...more);
  return all;
}

export async function readTexts(journal: Journal, key: string, after = 0): Promise<string[]> {
  return (await allPages((from) => journal.read(key, from), after)).map(({ data }) => text(data));
}
