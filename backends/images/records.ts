// The records that give images their names.
import { join } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import { problemsOf } from '../../actors/protocol/check.js';
import { failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import { unlessMissing } from '../host/tools.js';
import { CALLS_AT_ONCE, DIGEST, folderOf } from './layout.js';
import { readFile, readdir } from './store-fs.js';

export const RECORD_FORMAT = 1;

export const imageRecord = z.object({
  format: z.literal(RECORD_FORMAT),
  name: z.string().min(1),
  /** Bottom to top. */
  layers: z.array(z.string().regex(DIGEST)),
  env: z.record(z.string(), z.string()),
  user: z.string(),
  workdir: z.string(),
  /** For an image that Rollbox builds by itself, a hash of how. Another hash means that it is out of date. */
  recipe: z.string().nullish(),
  /** Where it is absent, the file's own time stands in. */
  savedAtMs: z.number().nullish(),
});
export type ImageRecord = z.infer<typeof imageRecord>;

export async function readRecord(path: string): Promise<ImageRecord | null> {
  const text = await unlessMissing(readFile(path, 'utf8'));
  if (text === null) return null;
  const damaged = (problem: string): Error =>
    failure('layer-unreadable', `The image record ${path} is damaged (${problem}). Remove it and rebuild.`);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw damaged(messageOf(error));
  }
  const parsed = imageRecord.safeParse(value);
  if (parsed.success) return parsed.data;
  if (z.object({ format: z.number().gt(RECORD_FORMAT) }).safeParse(value).success) {
    throw failure('unsupported', `A newer Rollbox wrote the image record ${path}. Upgrade this node.`);
  }
  throw damaged(problemsOf(parsed.error).join('; '));
}

/** Sorted. */
export async function recordFiles(store: string): Promise<string[]> {
  const files = (await unlessMissing(readdir(folderOf(store, 'images')))) ?? [];
  return files.filter((file) => file.endsWith('.json')).sort();
}

/** One for each file: its record, null if it has gone, or what is wrong with it. A bad record hides no other. */
export function readRecords(
  store: string,
  files: readonly string[],
): Promise<(ImageRecord | string | null)[]> {
  return pLimit(CALLS_AT_ONCE).map(files, (file) =>
    readRecord(join(folderOf(store, 'images'), file)).catch((error: unknown) => {
      if (hasCode(error, 'layer-unreadable', 'unsupported')) return error.message;
      throw error;
    }),
  );
}
