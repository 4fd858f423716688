import { Option, type Command } from 'commander';
import { duration, whole } from './values.js';

export interface SimOptions {
  readonly seed?: number;
  readonly seeds?: number;
  readonly jobs?: number;
  readonly transcript?: boolean;
  readonly scenario?: string;
  readonly nodes?: number;
  readonly html?: string;
  readonly real?: boolean;
  readonly duration?: number;
  readonly json?: boolean;
}

export function addSimCommand(program: Command): void {
  program
    .commandsGroup('Testing and sizing:')
    .command('sim')
    .summary('run the real actors and SDK under faults, or at scale, on virtual time')
    .description(
      'Runs the real actors and SDK on simulated machines and virtual time, and checks the promises after ' +
        'every event. The same seed gives the same run. It needs no root, no node and no NATS.',
    )
    .option('--seed <number>', 'run this one seed; with --seeds, the first (default: 1)', whole(0))
    .option('--json', 'print JSON, with "digest" and "violations"')
    .optionsGroup('Chaos:')
    .addOption(
      new Option('--seeds <count>', 'run this many seeds (default: 200, unless --seed is given)')
        .argParser(whole(1, 10_000_000))
        .conflicts('scenario'),
    )
    .addOption(
      new Option('--jobs <count>', 'processes to share the seeds between (default: one a core)')
        .argParser(whole(1, 256))
        .conflicts('scenario'),
    )
    .addOption(
      new Option('--transcript', 'print all that happens in one seed').conflicts(['seeds', 'scenario']),
    )
    .optionsGroup('Scale:')
    .option('--scenario <name or file>', 'scale-unit, or a JSON file with your own cluster and workload')
    .option('--nodes <count>', 'play it on this many nodes, with the same load on each', whole(1))
    .option('--html <file>', 'also write the report as a page with plots')
    .optionsGroup('Real processes:')
    .addOption(
      new Option(
        '--real',
        'inflict the faults on three real nodes and NATS servers instead; needs root',
      ).conflicts(['seeds', 'jobs', 'transcript', 'scenario', 'nodes', 'html']),
    )
    .addOption(
      new Option(
        '--duration <duration>',
        'random faults for this long, as in 10m (default: each fault once)',
      ).argParser(duration),
    )
    .addHelpText(
      'after',
      `
Examples:
  rollbox sim --seeds 2000
  rollbox sim --seed 7 --transcript
  rollbox sim --scenario scale-unit --nodes 16 --html report.html
  rollbox sim --real --duration 10m

Exit code: 0 if every check holds; 1 after a violation, or if 200 or more seeds miss a rare path or a fault.`,
    )
    .action(async (options: SimOptions) => {
      if (options.duration && !options.real) program.error('error: --duration goes with --real');
      if (options.real) await (await import('./sim-real.js')).simReal(options);
      else if (options.scenario === undefined) await (await import('./sim/chaos.js')).chaos(options);
      else await (await import('./sim/scale.js')).scale(options.scenario, options);
    });
}
