// The commands that list sandboxes and act on them, and their flags.
import { Argument, type Command } from 'commander';
import { examples, JSON_HELP } from './help.js';
import { pairs } from './values.js';

function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',')];
}

export function addSandboxCommands(program: Command): void {
  const load = (): Promise<typeof import('./sandboxes.js')> => import('./sandboxes.js');
  program
    .commandsGroup('Sandboxes:')
    .command('ls')
    .description('list sandboxes, oldest first, ended ones too')
    .option('-l, --label <key=value>', 'only those with this label; may be repeated', pairs)
    .option('-s, --status <status>', 'only those in this status, such as paused; may be repeated', repeated)
    .option('--from <file>', 'read an exported SQLite file instead of the cluster')
    .option('--json', JSON_HELP)
    .addHelpText(
      'after',
      examples('rollbox ls --status running,paused', 'rollbox ls -l job=run7 -s lost --json'),
    )
    .action(async (options) => (await load()).list(options));
  for (const [verb, description] of [
    ['stop', 'stop sandboxes; their trajectories are kept'],
    ['pause', 'freeze sandboxes, page them out and stop their clocks; any step wakes one'],
    ['wake', 'wake paused sandboxes without a step'],
  ] as const) {
    program
      .command(verb)
      .description(description)
      .argument('[names...]')
      .option('-l, --label <key=value>', 'all that have this label; may be repeated', pairs)
      .option('--json', JSON_HELP)
      .addHelpText('after', examples(`rollbox ${verb} scratch`, `rollbox ${verb} --label job=run7`))
      .action(async (names, options) => (await load()).act(verb, names, options));
  }
  program
    .command('fault')
    .description('inflict a failure on a sandbox, to test how your trainer takes it')
    .addArgument(new Argument('<kind>', 'the failure').choices(['lost', 'evicted', 'expired', 'superseded']))
    .argument('<name>', 'the sandbox')
    .option('--json', JSON_HELP)
    .addHelpText('after', examples('rollbox fault lost run7/task42'))
    .action(async (kind, name, options) => (await load()).fault(kind, name, options));
}
