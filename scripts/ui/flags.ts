import type { Command } from 'commander';
import { examples } from '../cli/help.js';
import { each, whole } from '../cli/values.js';

export interface UiFlags {
  readonly from?: string;
  readonly host: string;
  readonly port?: number;
  readonly allowHost?: string[];
  readonly json?: boolean;
}

export function addUiCommand(program: Command): void {
  program
    .command('ui')
    .summary('look through jobs and rollouts in a browser')
    .description(
      'Serves a read-only page about the cluster or an exported file, and prints a link that signs you in.',
    )
    .option('--from <file>', 'an exported file instead of the cluster')
    .option('--host <address>', 'listen on this address; 0.0.0.0 opens it to other hosts', '127.0.0.1')
    .option('--port <port>', 'listen on this port; 0 takes a free one (default: 7411)', whole(0, 65_535))
    .option('--allow-host <name>', 'also answer to this host name, as behind a proxy; may be repeated', each)
    .option('--json', 'print { url, signInUrl } on one line')
    .addHelpText('after', examples('rollbox ui', 'rollbox ui --from run7.sqlite --port 8080'))
    .action(async (flags: UiFlags) => (await import('./command.js')).ui(flags));
}
