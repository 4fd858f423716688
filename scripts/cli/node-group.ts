// The commands that run and watch nodes, and their flags.
import type { Command } from 'commander';
import { LIMITS } from '../../actors/protocol/limits.js';
import { examples, JSON_HELP } from './help.js';
import { addNodeFlags } from './node-flags.js';
import { duration, whole } from './values.js';

export function addNodeCommands(program: Command): void {
  const load = (): Promise<typeof import('./lifecycle.js')> => import('./lifecycle.js');
  const up = program
    .commandsGroup('Nodes:')
    .command('up')
    .summary('start the node in the background')
    .description(
      'Starts the node in the background and returns when it serves. The home remembers these settings. ' +
        'If the node is running, nothing happens, unless the settings differ: then its daemon restarts.',
    )
    .option('--restart', 'replace a running daemon, as after an upgrade; its sandboxes run on')
    .option('--timeout <duration>', 'how long to wait for it to serve (default: 2m)', duration)
    .option('--json', JSON_HELP);
  addNodeFlags(up)
    .addHelpText(
      'after',
      examples(
        'rollbox up',
        'rollbox up --listen 0.0.0.0:4222 --retention 30d',
        'rollbox up --url tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222 --replicas 3',
      ),
    )
    .action(async (options) => (await load()).upCommand(options));
  const node = program
    .command('node')
    .summary('run the node in the foreground')
    .description('Runs the node in the foreground, logging JSON to stdout. SIGTERM keeps its sandboxes.');
  addNodeFlags(node).action(async (options) => (await load()).nodeCommand(options));
  program
    .command('down')
    .description('stop the node and its sandboxes; the journal is kept')
    .option('--timeout <duration>', 'kill a daemon that is stuck for this long (default: 20s)', duration)
    .action(async (options) => (await load()).downCommand(options));
  program
    .command('status')
    .description("show the local node and the cluster's nodes")
    .option('--json', JSON_HELP)
    .addHelpText('after', '\nExit code: 0 if a node answers, else 1.')
    .action(async (options) => (await import('./status.js')).status(options));
  program
    .command('top')
    .summary('show what sandboxes ask for and use, and what was reclaimed')
    .description(
      'Shows each node and the largest sandboxes. On a terminal it refreshes until you press q. ' +
        'DROPPED (cache), PAGED (out), HOLDS and EVICTED count from the start of the daemon.',
    )
    .option('-n, --limit <count>', 'sandboxes to list', whole(0, LIMITS.pageRows), 20)
    .option('--interval <duration>', 'time between samples (default: 2s; 500ms for one report)', duration)
    .option('--once', 'print one report, even on a terminal')
    .option('--json', JSON_HELP)
    .addHelpText('after', '\nExit code of one report: 0 if every node answers, else 1.')
    .action(async (options) => (await import('./top/command.js')).top(options));
  program
    .command('env')
    .description('print the variables with which a worker reaches this node')
    .option('--json', JSON_HELP)
    .addHelpText('after', examples('eval "$(ssh sandbox-host rollbox env)"'))
    .action(async (options) => (await import('./env.js')).env(options));
  program
    .command('drain')
    .description('give a node no new sandboxes, and wait until it is empty')
    .argument('<node>', 'as "rollbox status" names it')
    .option('--evict', 'end its sandboxes as evicted: at once, or when --timeout has passed')
    .option('--timeout <duration>', 'stop waiting after this long, with exit code 1', duration)
    .option('--undo', 'let it take sandboxes again')
    .option('--json', JSON_HELP)
    .addHelpText('after', examples('rollbox drain host7 --timeout 2h --evict', 'rollbox drain host7 --undo'))
    .action(async (node, options) => (await import('./drain.js')).drain(node, options));
  program
    .command('doctor')
    .description('show the isolation and limits in force here, and how to get what is missing')
    .option('--json', JSON_HELP)
    .addHelpText('after', '\nExit code: 0 if every check holds, else 1.')
    .action(async (options) => (await import('./doctor.js')).doctor(options));
}
