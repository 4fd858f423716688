// `rollbox project`. Each action loads its code when it runs, so that help is quick.
import type { Command } from 'commander';
import { JSON_HELP } from '../help.js';
import { duration, memory, notNegative, whole } from '../values.js';

const ID_HELP = 'as "rollbox project ls" shows it';
const load = (): Promise<typeof import('./commands.js')> => import('./commands.js');

/** Commander takes a parser's null for no value. */
export const NONE = 'none';

function orNone(parse: (text: string) => number): (text: string) => number | typeof NONE {
  return (text) => (text === NONE ? NONE : parse(text));
}

function addLimitFlags(command: Command): Command {
  const memoryOrZero = (text: string): number => (text === '0' ? 0 : memory(text));
  return command
    .option('--expires-in <duration>', 'delete it after this long, as in 12h; or "none"', orNone(duration))
    .option(
      '--allow <hosts>',
      'the most network for its sandboxes, as in pypi,example.com:443; "" for no network; or "any"',
    )
    .option('--json', JSON_HELP)
    .optionsGroup('Its quota, taken out of its parent\'s (with "none" it shares the parent\'s):')
    .option('--sandboxes <count>', 'sandboxes at once, paused ones too', orNone(whole(0)))
    .option('--cpus <count>', 'the cores that they may ask for', orNone(notNegative))
    .option('--memory <size>', 'the memory that they may ask for, as in 64GiB', orNone(memoryOrZero))
    .option('--creations-per-second <rate>', 'faster ones wait their turn', orNone(notNegative))
    .option('--sub-projects <count>', 'projects below it, at any depth', orNone(whole(0)));
}

export function addProjectCommands(program: Command): void {
  const project = program
    .commandsGroup('Projects:')
    .command('project')
    .description('make projects, set their quotas and show their use')
    .addHelpText(
      'after',
      `
Examples:
  rollbox project create vision --sandboxes 500 --memory 1TiB
  rollbox project create evals --parent vision --sandboxes 50 --expires-in 7d
  ROLLBOX_PROJECT=vision rollbox run tasks.jsonl`,
    );

  const create = project
    .command('create')
    .description('make a project below this one; again: no harm')
    .argument('<name>', 'any text')
    .option('--parent <id>', 'make it below that project instead');
  addLimitFlags(create).action(async (name, options) => (await load()).create(name, options));
  project
    .command('ls')
    .description('list this project and all below it, with use against quota')
    .argument('[id]', 'begin at that project instead')
    .option('--json', JSON_HELP)
    .action(async (id, options) => (await load()).list(id, options));
  project
    .command('show')
    .description("show one project's quota, use and what is left")
    .argument('[id]', 'default: this project')
    .option('--json', JSON_HELP)
    .action(async (id, options) => (await load()).show(id, options));
  const update = project
    .command('update')
    .description('change the limits that are given; lowering one stops no sandbox')
    .argument('<id>', ID_HELP);
  addLimitFlags(update).action(async (id, options) => (await load()).update(id, options));
  project
    .command('rm')
    .description('stop the sandboxes of a project and of all below it, and delete those projects')
    .argument('<id>', ID_HELP)
    .option('--json', JSON_HELP)
    .action(async (id, options) => (await load()).remove(id, options));
}
