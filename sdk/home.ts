// Where the local node keeps its state, and how a client on the same machine finds it.
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import { failure, messageOf } from '../actors/protocol/errors.js';

const nodeFile = z.object({
  pid: z.int(),
  node: z.string(),
  url: z.string(),
  token: z.string().nullish(),
  http: z.string().nullish(),
  metricsToken: z.string().nullish(),
});
export type NodeFile = z.infer<typeof nodeFile>;

/** `$ROLLBOX_HOME`, or else `~/.rollbox`. */
export function homeFolder(): string {
  return resolve(process.env.ROLLBOX_HOME || join(homedir(), '.rollbox'));
}

/** What the node of `home` last wrote about itself, or null if it has no such file. Its daemon may have died since. */
export function readNodeFile(home: string): NodeFile | null {
  const path = join(home, 'node.json');
  let text: string;
  try {
    text = readFileSync(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return null;
    throw failure(
      'denied',
      `Cannot read ${path} (${messageOf(error)}). Run as the node's user, or set the variables that "rollbox env" prints.`,
    );
  }
  try {
    return nodeFile.parse(JSON.parse(text));
  } catch {
    throw failure('invalid', `${path} is damaged. Remove it, then run "rollbox up" to write it again.`);
  }
}
