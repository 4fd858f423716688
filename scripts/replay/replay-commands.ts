// `rollbox replay` and `rollbox diff`. Each action loads its code when it runs, so that help is quick.
import { Option, type Command } from 'commander';
import { pairs, whole } from '../cli/values.js';
import { addRerunFlags, rerunIfAsked } from './rerun/flags.js';

const FROM_HELP = 'read this exported file instead of the cluster';

export function addReplayCommands(program: Command): void {
  const replay = program
    .commandsGroup('Trajectories:')
    .command('replay')
    .summary('show why a rollout got its reward')
    .description(
      "Shows a rollout's steps, what the platform did meanwhile, and whose doing the result was. " +
        'With --label, one row for each rollout.',
    )
    .argument('[name]', 'the sandbox')
    .option('--attempt <number>', 'an earlier attempt, from 1 (default: the latest)', whole(1))
    .option('--full', 'shorten nothing')
    .addOption(
      new Option('--step <number>', 'only this step, in full')
        .argParser(whole(1))
        .conflicts(['at', 'follow']),
    )
    .option('-f, --follow', 'go on as it runs, until it ends')
    .addOption(
      new Option('--at <step>', "the actor's state after this step; 0 is before the first")
        .argParser(whole(0))
        .conflicts(['follow', 'full']),
    )
    .addOption(
      new Option('-l, --label <key=value>', 'the rollouts that have this label; may be repeated')
        .argParser(pairs)
        .conflicts(['attempt', 'full', 'step', 'follow', 'at']),
    )
    .option('--from <file>', FROM_HELP)
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      `
Examples:
  rollbox replay --label job=run7 --label group=42
  rollbox replay run7/task42/sample3
  rollbox replay run7/task42/sample3 --step 12
  rollbox replay run7/task42/sample3 --shell-at 12
  rollbox replay run7/task42/sample3 --verify`,
    )
    .action(async (name, options) => {
      if (!(await rerunIfAsked(name, options)))
        await (await import('./terminal/replay.js')).replay(name, options);
    });
  addRerunFlags(replay);

  program
    .command('diff')
    .description('align two rollouts and show where they part')
    .argument('<a>', 'a sandbox')
    .argument('<b>', 'another, or the same with another attempt')
    .option('--attempt-a <number>', 'this attempt of A (default: the latest)', whole(1))
    .option('--attempt-b <number>', 'this attempt of B (default: the latest)', whole(1))
    .option('--full', 'shorten nothing, and list the steps that are the same')
    .option('--from <file>', FROM_HELP)
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      '\nExit code: 0 if steps, set-up and reward are the same; 1 if not; 2 for any error.',
    )
    .action(async (a, b, options) => (await import('./terminal/diff.js')).diff([a, b], options));
}
