// `rollbox image build`. The builder is loaded when it runs, so that help is quick.
import { InvalidArgumentError, type Command } from 'commander';
import type { BuildProgress, BuildResult } from '../../../sdk/index.js';
import { signalExitCode } from '../exit-codes.js';
import { counted, print, printJson, say, write } from '../print.js';
import { allowed, duration, memory, pairs, positive } from '../values.js';

interface BuildFlags {
  readonly tag?: string;
  readonly file?: string;
  readonly buildArg?: Record<string, string>;
  readonly secret?: Record<string, string>;
  readonly cache: boolean;
  readonly toolkit?: boolean;
  readonly cpus?: number;
  readonly memory?: number;
  readonly disk?: number;
  readonly network?: { allow: string[] };
  readonly timeout?: number;
  readonly quiet?: boolean;
  readonly json?: boolean;
}

function fromEnvironment(name: string, earlier: Record<string, string> = {}): Record<string, string> {
  const value = process.env[name];
  if (value === undefined)
    throw new InvalidArgumentError('Give the name of a variable that is set and exported.');
  return { ...earlier, [name]: value };
}

function buildArgument(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  return text.includes('=') ? pairs(text, earlier) : fromEnvironment(text, earlier);
}

function progressPrinter(): { show(progress: BuildProgress): Promise<void>; endLine(): void } {
  let isMidLine = false;
  function endLine(): void {
    if (isMidLine) say('');
    isMidLine = false;
  }
  async function show(progress: BuildProgress): Promise<void> {
    if (progress.kind === 'output') {
      if (progress.text !== '') isMidLine = !progress.text.endsWith('\n');
      return write(process.stderr, Buffer.from(progress.text));
    }
    endLine();
    if (progress.kind === 'note') say(`Note: ${progress.text}`);
    else say(`[${progress.number}/${progress.count}] ${progress.text}${progress.cached ? '  (cached)' : ''}`);
  }
  return { show, endLine };
}

function report(image: BuildResult, { json, quiet }: BuildFlags): void {
  if (json) return printJson(image);
  const name = image.name === image.id ? 'an unnamed image' : JSON.stringify(image.name);
  const steps = `${counted(image.stepsRun, 'step')} run, ${image.stepsCached} cached`;
  if (!quiet) say(`Built ${name}: ${steps}, ${counted(image.layers.length, 'layer')}.`);
  print(image.id);
}

async function build(context: string, flags: BuildFlags): Promise<void> {
  const { withWorker } = await import('../connection.js');
  const { ENDING_SIGNALS } = await import('../target.js');
  const { readText } = await import('../../../sdk/build/input.js');
  const { at } = await import('../../../sdk/build/refusal.js');
  const dockerfile =
    flags.file === '-' ? { text: await at('stdin', () => readText(process.stdin)) } : flags.file;
  const printer = progressPrinter();
  const interruption = new AbortController();
  await withWorker(async ({ images }) => {
    // The first signal removes the sandbox. The same one again leaves at once.
    for (const name of ENDING_SIGNALS) process.once(name, () => interruption.abort(name));
    const { signal } = interruption;
    const { tag: name, buildArg: args, secret: secrets, cache, toolkit, cpus } = flags;
    try {
      const building = images.build({
        ...{ name, context, dockerfile, args, secrets, cache, toolkit, cpus, signal },
        ...{ memoryMb: flags.memory, diskMb: flags.disk, network: flags.network, timeoutMs: flags.timeout },
        onProgress: flags.quiet ? null : printer.show,
      });
      report(await building.finally(printer.endLine), flags);
    } catch (error) {
      if (!signal.aborted) throw error;
      say('rollbox: the build was interrupted. Its finished steps are cached.');
      process.exitCode = signalExitCode(signal.reason as string);
    }
  });
}

export function addBuildCommand(image: Command): void {
  image
    .command('build')
    .summary('build an image from a Dockerfile')
    .description(
      "Runs a single-stage Dockerfile's steps in sandboxes, and prints the image's id. " +
        'A step whose inputs have not changed is taken from the cache.',
    )
    .argument('[context]', 'the folder that COPY reads from', '.')
    .option('-t, --tag <name>', 'point this name at the image, if the build succeeds')
    .option('-f, --file <path>', "the Dockerfile; - is stdin (default: the context's)")
    .option(
      '--build-arg <name[=value]>',
      "an ARG's value (default: your variable's); may be repeated",
      buildArgument,
    )
    .option(
      '--secret <name>',
      'give every RUN this variable of yours, unrecorded; may be repeated',
      fromEnvironment,
    )
    .option('--no-cache', 'run every step again')
    .option('--toolkit', 'keep only the layers above FROM, to stack on other images')
    .option('--cpus <count>', "each step's share of cores (default: 1)", positive)
    .option('--memory <size>', "each step's memory (default: 1GiB)", memory)
    .option('--disk <size>', 'what each step may write (default: no limit)', memory)
    .option(
      '--network <hosts>',
      'what its steps may reach, as in pypi,example.com:443 or internet (default: nothing)',
      allowed,
    )
    .option('--timeout <duration>', 'for each step (default: 1h)', duration)
    .option('-q, --quiet', 'show no steps and no output, unless one fails')
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      `
Examples:
  rollbox image build -t task42 tasks/42
  rollbox image build -t linters --toolkit -f tools/Dockerfile --build-arg VERSION=3 .

Exit code: 0 if it is built; 2 if the Dockerfile is wrong or a step fails; 1 if Rollbox failed.`,
    )
    .action(build);
}
