// Small versioned JSON files in a node's home, which describe what is running and so last for one boot.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import { unlessMissing } from './tools.js';

let knownBootId: string | undefined;

export function bootId(): string {
  return (knownBootId ??= readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim());
}

/** The fields that every record starts with. */
export function recordHead(): { format: 1; bootId: string } {
  return { format: 1, bootId: bootId() };
}

/** It appears whole. It is not synced, since no record outlasts the boot. */
export function writeRecord(path: string, body: object): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.draft`, JSON.stringify({ ...recordHead(), ...body }));
  renameSync(`${path}.draft`, path);
}

const head = z.object({ format: z.int(), bootId: z.string() });

/**
 * Null if the file is missing, was cut short by a crash, or is from an earlier boot: what it described is not
 * running. Throws for a newer format, whose sandboxes this release must leave alone.
 */
export async function readRecord<S extends z.ZodType>(path: string, body: S): Promise<z.infer<S> | null> {
  // A new daemon reads one for each sandbox, and for so small a local file the thread pool costs more than the read.
  const text = await unlessMissing((async () => readFileSync(path, 'utf8'))());
  let value: unknown;
  try {
    value = JSON.parse(text ?? '');
  } catch {
    return null;
  }
  const known = head.safeParse(value);
  if (!known.success || known.data.bootId !== bootId()) return null;
  if (known.data.format > 1) throw new Error(`A newer Rollbox wrote ${path}. Run that release on this home.`);
  return body.parse(value);
}
