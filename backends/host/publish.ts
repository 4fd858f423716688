// Files that appear whole or not at all, also after a power loss.
import { randomUUID } from 'node:crypto';
import { mkdir, open, rename, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';

async function flush(path: string): Promise<void> {
  const file = await open(path);
  try {
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Has `make` write a draft beside `path`, then puts it in place. Of two at once, the later one wins. */
export async function publish(path: string, make: (draft: string) => Promise<unknown>): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const draft = `${path}.${randomUUID()}.draft`;
  try {
    await make(draft);
    await flush(draft);
    await rename(draft, path);
    await flush(dirname(path));
  } finally {
    await rm(draft, { force: true });
  }
}

export function publishJson(path: string, value: unknown): Promise<void> {
  return publish(path, (draft) => writeFile(draft, `${JSON.stringify(value, null, 2)}\n`));
}
