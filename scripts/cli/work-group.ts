// The commands that run things, and their flags.
import { type Command, Option } from 'commander';
import { examples, JSON_HELP } from './help.js';
import { allowed, duration, each, memory, notNegative, pairs, positive, whole } from './values.js';

const RELAY_HELP = `
Exit code: the command's; 124 if it timed out; 128 + the signal if it was killed; 125 if Rollbox failed.`;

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

export function addWorkCommands(program: Command): void {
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
