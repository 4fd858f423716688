// `rollbox search` and `rollbox export`. Each action loads its code when it runs, so that help is quick.
import { Option, type Command } from 'commander';
import { BLAMES, STEP_OUTCOMES } from '../../actors/protocol/rollouts.js';
import { pairs, whole } from '../cli/values.js';

const FROM_HELP = 'read an exported SQLite file instead of the cluster';

export function addArchiveCommands(program: Command): void {
  program
    .command('search')
    .summary('find steps by text, label, outcome or blame')
    .description(
      'Finds steps whose command, path, input or output holds the text, the newest rollout first. ' +
        'The text is taken literally, in any case, and may be part of a word.',
    )
    .argument('[text...]', 'several words are one phrase; put -- before text that begins with a dash')
    .addOption(
      new Option('--in <side>', 'look only at what went in, or came back').choices(['input', 'output']),
    )
    .option('-l, --label <key=value>', 'only rollouts with this label; may be repeated', pairs)
    .addOption(new Option('--outcome <outcome>', 'only steps that ended so').choices(STEP_OUTCOMES))
    .addOption(new Option('--blame <whose>', 'only steps with an error of this blame').choices(BLAMES))
    .option('-n, --limit <count>', 'steps to show', whole(1, 1_000_000), 100)
    .option('--from <file>', FROM_HELP)
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      `
Examples:
  rollbox search /task/tests --in input --label job=run7
  rollbox search --outcome timed-out --json`,
    )
    .action(async (words, options) => (await import('./search.js')).search(words, options));
  program
    .command('export')
    .summary('write trajectories as JSON Lines, or as one SQLite file')
    .description(
      'Writes JSON Lines for training, or one SQLite file that read-only commands open with --from.',
    )
    .argument('[names...]')
    .option('-l, --label <key=value>', 'all that have this label; may be repeated', pairs)
    .option('--all', 'every rollout')
    .option('-o, --out <file>', 'where to write (default: stdout)')
    .addOption(
      new Option('--format <format>', 'default: sqlite for .sqlite, .sqlite3 and .db; else jsonl').choices([
        'jsonl',
        'sqlite',
      ]),
    )
    .option('--force', 'replace the file if it exists')
    .option('--from <file>', FROM_HELP)
    .addHelpText(
      'after',
      `
Examples:
  rollbox export --label job=run7 --out run7.jsonl
  rollbox export --label job=run7 --out run7.sqlite && rollbox ls --from run7.sqlite`,
    )
    .action(async (names, options) => (await import('./export/command.js')).exportCommand(names, options));
}
