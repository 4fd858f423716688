import { randomBytes } from 'node:crypto';
import { lstatSync, rmSync } from 'node:fs';
import { open, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { signalExitCode } from '../../cli/exit-codes.js';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'];

function requireFree(path: string, replace: boolean): void {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (found && !found.isFile())
    throw failure('invalid', `${path} is not a regular file. Give a file's name.`);
  if (found && !replace) throw failure('already-exists', `${path} exists. Add --force to replace it.`);
}

/** Has `fill` write an empty file beside `path`, which takes that name only once it is whole and on disk. */
export async function writeWhole(
  path: string,
  replace: boolean,
  fill: (draft: string) => Promise<void>,
): Promise<void> {
  requireFree(path, replace);
  const draft = join(dirname(path), `.rollbox-export-${randomBytes(6).toString('hex')}.part`);
  const discard = (): void => rmSync(draft, { force: true });
  const interrupted = (signal: string): never => {
    discard();
    process.exit(signalExitCode(signal));
  };
  for (const signal of SIGNALS) process.on(signal, interrupted);
  try {
    const file = await open(draft, 'wx').catch((error: unknown) => {
      throw failure('invalid', `Cannot write in ${dirname(path)}: ${messageOf(error)}.`);
    });
    await fill(draft)
      .then(() => file.sync())
      .finally(() => file.close());
    requireFree(path, replace);
    await rename(draft, path);
  } finally {
    discard();
    for (const signal of SIGNALS) process.off(signal, interrupted);
  }
}
