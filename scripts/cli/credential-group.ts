// The `credential` commands and their flags.
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { examples, JSON_HELP } from './help.js';
import { duration, existingFile } from './values.js';

export function addCredentialCommands(program: Command): void {
  const load = (): Promise<typeof import('./credentials.js')> => import('./credentials.js');
  const group = program
    .commandsGroup('Projects:')
    .command('credential')
    .description("issue, list and revoke projects' credentials");
  group
    .command('issue')
    .description('print a new token for a project and all below it; it is shown only now')
    .argument('[project]', 'your own, which is the default, or one below it')
    .option('--read-only', 'it can look, and change nothing')
    .option('--expires-in <duration>', 'as in 12h, up to 30d (default: never, or when yours does)', duration)
    .option('--label <text>', 'whose it is, or what for')
    .option('--json', JSON_HELP)
    .addHelpText('after', examples('rollbox credential issue vision --label alice > alice.token'))
    .action(async (project, options) => (await load()).issue(project, options));
  group
    .command('ls')
    .description('list the credentials in force, of a project and all below it')
    .argument('[project]', 'default: your own')
    .option('--json', JSON_HELP)
    .action(async (project, options) => (await load()).list(project, options));
  group
    .command('revoke')
    .description('end a credential and all that it issued, on open connections too')
    .argument('[id]', 'as "rollbox credential ls" shows it')
    .option('--project <project>', 'instead, every credential of this project and those below it')
    .option('--json', JSON_HELP)
    .action(async (id, options) => (await load()).revoke(id, options));
  group
    .command('sync')
    .summary('keep the users of your own NATS server equal to the credentials')
    .description(
      'Runs beside one of your own NATS servers until it is stopped, and keeps its users equal to the credentials ' +
        "in force. ROLLBOX_URL is that server, and ROLLBOX_TOKEN the cluster's. The private server needs none of this.",
    )
    .requiredOption('--users-file <file>', 'written here; the server includes it', (path: string) =>
      resolve(path),
    )
    .requiredOption('--pid-file <file>', "the server's pid_file", existingFile)
    .option('--tls-ca <file>', "the authority of the server's certificate", existingFile)
    .option('--tls-cert <file>', 'a client certificate', existingFile)
    .option('--tls-key <file>', 'its key', existingFile)
    .action(async (options) => (await import('./credential-sync.js')).sync(options));
}
