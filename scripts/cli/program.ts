// The program, and its groups of commands. Each action loads its code when it runs, so that help is quick.
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { addReplayCommands } from '../replay/replay-commands.js';
import { addArchiveCommands } from '../replay/archive-commands.js';
import { addUiCommand } from '../ui/flags.js';
import { addCredentialCommands } from './credential-group.js';
import { addImageCommands } from './image/group.js';
import { addNodeCommands } from './node-group.js';
import { addProjectCommands } from './project/group.js';
import { addSandboxCommands } from './sandbox-group.js';
import { addSimCommand } from './sim.js';
import { addWorkCommands } from './work-group.js';

export function createProgram(): Command {
  const manifest = readFileSync(new URL('../../../package.json', import.meta.url), 'utf8');
  const program = new Command('rollbox')
    .description('Sandboxes for agentic reinforcement learning.')
    .version((JSON.parse(manifest) as { version: string }).version)
    .exitOverride()
    .showHelpAfterError('Add --help for the usage.')
    .addHelpText(
      'after',
      `
Environment:
  ROLLBOX_HOME                the local node's state (default: ~/.rollbox)
  ROLLBOX_URL, ROLLBOX_TOKEN  a NATS server to use instead of the local node's

Exit code: 0 on success; 1 if Rollbox or its machines failed; 2 for a wrong command line or input.`,
    );
  addWorkCommands(program);
  addSandboxCommands(program);
  addReplayCommands(program);
  addArchiveCommands(program);
  addUiCommand(program);
  addImageCommands(program);
  addProjectCommands(program);
  addCredentialCommands(program);
  addNodeCommands(program);
  addSimCommand(program);
  return program;
}
