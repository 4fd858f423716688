// The commands, their flags and their help. Each action loads its code when it runs, so that help is quick.
import { readFileSync } from 'node:fs';
import { Argument, Command, Option } from 'commander';
import { LIMITS } from '../../actors/protocol/limits.js';
import { addReplayCommands } from '../replay/replay-commands.js';
import { addArchiveCommands } from '../replay/archive-commands.js';
import { addUiCommand } from '../ui/flags.js';
import { addCredentialCommands } from './credential-group.js';
import { addImageCommands } from './image/group.js';
import { addNodeFlags } from './node-flags.js';
import { addProjectCommands } from './project/group.js';
import { addSimCommand } from './sim.js';
import { allowed, duration, each, memory, notNegative, pairs, positive, whole } from './values.js';

const JSON_HELP = 'print JSON';
const RELAY_HELP = `
Exit code: the command's; 124 if it timed out; 128 + the signal if it was killed; 125 if Rollbox failed.`;

function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',')];
}

function addSandboxFlags(command: Command): Command {
  return command
    .option('-u, --user <user>', "run as this user (default: the image's)")
    .option('-w, --cwd <folder>', "start in this folder (default: the image's)")
    .option('-e, --env <key=value>', 'set a variable; may be repeated', pairs)
    .option('--timeout <duration>', 'kill it after this long, as in 30s (default: never)', duration)
    .optionsGroup('For a new sandbox:')
    .option('--fresh', 'replace the sandbox of that name with a new one')
    .addOption(
      new Option('--backend <kind>', 'what isolates it (default: the first)').choices([
        'container',
        'microvm',
        'vm',
      ]),
    )
    .option('--image <image>', 'its image (default: base)')
    .option('--layer <image>', 'stack this on the image; may be repeated, bottom to top', each)
    .option('--cpus <count>', 'its share of cores (default: 1)', positive)
    .option('--memory <size>', 'its memory (default: 1GiB)', memory)
    .option('--disk <size>', 'a hard limit on what it writes (default: none)', memory)
    .option(
      '--network <hosts>',
      'what it may reach, as in pypi,example.com:443 or internet (default: nothing)',
      allowed,
    )
    .addOption(
      new Option('--priority <class>', 'its CPU class (default: the first)').choices([
        'latency-sensitive',
        'best-effort',
      ]),
    )
    .option('-l, --label <key=value>', 'a label; may be repeated', pairs);
}

function addWorkCommands(program: Command): void {
  program
    .commandsGroup('Running things:')
    .command('run')
    .summary('run a file of tasks, one rollout a line')
    .description(
      'Runs one rollout for each task. The same job again resumes it: finished rollouts are replayed from the ' +
        'journal, and those that the platform lost are restarted.',
    )
    .argument('<tasks>', 'JSON lines or a JSON array; - is stdin')
    .option('--job <name>', "names the sandboxes <job>/<task> (default: the file's name)")
    .option('-o, --out <file>', 'where the results go, one line a task (default: stdout)')
    .option('-c, --concurrency <count>', "rollouts at once (default: twice the cluster's cores)", whole(1))
    .option('--timeout <duration>', 'for each command of a task without timeoutMs (default: 10m)', duration)
    .option('--cpu-timeout <duration>', 'the same for CPU time and cpuTimeoutMs (default: none)', duration)
    .option('--fresh', 'restart every rollout instead of resuming')
    .option('--check', 'check the file and run nothing')
    .option('--json', 'print the summary as JSON; needs --out or --check')
    .optionsGroup('A model as the policy, for tasks with a "prompt" (its key goes in ROLLBOX_MODEL_KEY):')
    .option('--model <url>', 'an OpenAI-compatible chat server, as in http://localhost:8000/v1')
    .option('--model-name <name>', "the model to ask for (default: the server's only one)")
    .option('--samples <count>', 'rollouts of each task (default: 1)', whole(1, 10_000))
    .option('--turns <count>', 'the most replies in a rollout (default: 20)', whole(1, 1000))
    .option('--temperature <number>', 'for sampling (default: 1)', notNegative)
    .option('--max-tokens <count>', 'the most in a reply (default: 2048)', whole(1))
    .option('--system-prompt <file>', 'replaces the built-in one')
    .option('--model-param <key=json>', 'a further field of each request; may be repeated', pairs)
    .option(
      '--model-wait <duration>',
      'for a server that is away (default: 30m; 5s if it never answered)',
      duration,
    )
    .option('--model-timeout <duration>', 'for one reply (default: 10m)', duration)
    .addHelpText(
      'after',
      `
A task:
  {"name": "add", "files": {"/task/a.py": "print(1 + 1)"}, "steps": ["cd /task", "python3 a.py > out"],
   "verify": "grep -x 2 /task/out"}
${examples('rollbox run tasks.jsonl --check', 'rollbox run tasks.jsonl --job run7 --out results.jsonl', 'rollbox run tasks.jsonl --model http://localhost:8000/v1 --samples 8 --out results.jsonl')}

Exit code: 0 if every rollout passed, failed or is done; 1 if any ended in an error; 2 for a bad file.`,
    )
    .action(async (path, options) => (await import('./run/command.js')).run(path, options));

  const exec = program
    .command('exec')
    .summary('run one command in a sandbox')
    .description(
      'Runs a command and streams its output. One word is a script; several are a program and its arguments. ' +
        'A named sandbox is made if need be, and kept. Without a name, a new one is stopped afterwards.',
    )
    .usage('[options] [name] -- <command...>')
    .argument('<words...>')
    .option('-i, --stdin', 'pass stdin on; without this it is closed')
    .option('--json', 'print the result as JSON instead of streaming');
  addSandboxFlags(exec)
    .addHelpText(
      'after',
      examples(
        'rollbox exec -- python3 --version',
        "rollbox exec scratch -- 'echo hello > /tmp/a; cat /tmp/a'",
        'tar -c src | rollbox exec -i scratch -- tar -x -C /tmp',
      ) + `\n${RELAY_HELP}`,
    )
    .action(async (words, options) => (await import('./exec.js')).exec(words, options));

  const shell = program
    .command('shell')
    .summary('open a terminal in a sandbox')
    .description('Opens an interactive shell, beside whatever else the sandbox is doing. Ctrl-] hangs up.')
    .argument('[name]', 'made if need be, and kept; without a name, a new sandbox is stopped afterwards');
  addSandboxFlags(shell)
    .addHelpText('after', `${examples('rollbox shell', 'rollbox shell run7/task42')}\n${RELAY_HELP}`)
    .action(async (name, options) => (await import('./shell.js')).shell(name, options));

  program
    .command('forward')
    .summary('reach a server inside a sandbox')
    .description(
      "Listens on this machine's loopback, prints the URL, and carries each connection into the sandbox.",
    )
    .argument('<name>')
    .argument('<port>', "the server's port, inside the sandbox", whole(1, 65_535))
    .option('--local-port <port>', 'listen on this port (default: a free one)', whole(1, 65_535))
    .option('--wait <duration>', 'first wait this long for the server to listen', duration)
    .option('--json', JSON_HELP)
    .addHelpText(
      'after',
      examples('rollbox forward scratch 8000', 'rollbox forward scratch 5432 --local-port 5432'),
    )
    .action(async (name, port, options) => (await import('./forward.js')).forward(name, port, options));
}

function addSandboxCommands(program: Command): void {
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

function addNodeCommands(program: Command): void {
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
