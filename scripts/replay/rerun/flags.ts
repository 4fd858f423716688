// The flags of `rollbox replay` that run steps again. Each loads its code when it runs, so that help is quick.
import { Option, type Command } from 'commander';
import { failure } from '../../../actors/protocol/errors.js';
import { duration, each, whole } from '../../cli/values.js';
import type { VerifyFlags } from './verify.js';

interface Flags extends VerifyFlags {
  readonly verify?: boolean;
  readonly shellAt?: number;
  readonly changes?: number;
}

const READING = ['label', 'step', 'follow'];

export function addRerunFlags(replay: Command): void {
  replay
    .addOption(
      new Option('--shell-at <step>', 'a shell in a copy, as it was after this step')
        .argParser(whole(0))
        .conflicts([...READING, 'at', 'full', 'json', 'verify', 'changes']),
    )
    .addOption(
      new Option('--changes <step>', 'the files that this step added, changed or removed')
        .argParser(whole(1))
        .conflicts([...READING, 'at', 'full', 'verify']),
    )
    .addOption(
      new Option(
        '--verify',
        'run it again, up to --at, and show the first step that ends otherwise',
      ).conflicts(READING),
    )
    .addOption(
      new Option('--exact', 'verify, and compare output too')
        .implies({ verify: true })
        .conflicts([...READING, 'shellAt', 'changes']),
    )
    .option('--secret <name>', 'to run steps again: pass this variable as a secret; may be repeated', each)
    .addOption(
      new Option('--gap-max <time>', 'to run steps again: the longest pause between two to keep').argParser(
        (text) => (text === '0' ? 0 : duration(text)),
      ),
    );
}

/** False if the flags only ask to read. */
export async function rerunIfAsked(name: string | undefined, flags: Flags): Promise<boolean> {
  const { verify, shellAt, changes } = flags;
  if (!verify && shellAt === undefined && changes === undefined) {
    if (flags.secret === undefined && flags.gapMax === undefined) return false;
    throw failure('invalid', '--secret and --gap-max go with --shell-at, --verify or --changes.');
  }
  if (name === undefined) throw failure('invalid', 'Give the name of a sandbox. "rollbox ls" lists them.');
  if (shellAt !== undefined) await (await import('./shell-at.js')).shellAt(name, shellAt, flags);
  else if (changes !== undefined) await (await import('./changes.js')).changes(name, changes, flags);
  else await (await import('./verify.js')).verify(name, flags);
  return true;
}
