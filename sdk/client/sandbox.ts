// A handle on one attempt of one sandbox. A process may hold hundreds of thousands, so an idle one is two small
// objects: no closure, timer or collection until a call needs it.
import { check } from '../../actors/protocol/check.js';
import { count } from '../../actors/protocol/fields.js';
import type { Measurement, SandboxInfo, SandboxStatus } from '../../actors/protocol/info.js';
import { REQUESTS } from '../../actors/protocol/operations.js';
import { networkRules, type NetworkRules } from '../../actors/protocol/network.js';
import { abandonable } from './abort.js';
import { bytesOf, checkFunction, onlySignal, takeSignal, withOptions } from './arguments.js';
import { Files, type Transfers } from './files.js';
import { fork } from './fork.js';
import type { Link } from './link.js';
import { readOutput } from './output.js';
import { fetchPayload, outgoing } from './payloads.js';
import { Ports } from './ports.js';
import { Process, Terminal } from './process.js';
import { ReadAhead, STEPS_MIN } from './read-ahead.js';
import { remember } from './remember.js';
import { askUntilSettled } from './rest.js';
import { commandResult, dataOf, resultOf } from './results.js';
import { Keyboard, Mouse, Serial } from './screen.js';
import { planStep, Steps, type Plan } from './steps.js';
import type {
  Command,
  CommandResult,
  DeadlineOptions,
  ExecOptions,
  ForkOptions,
  MeasureOptions,
  RememberOptions,
  Secrets,
  ShellOptions,
  SnapshotOptions,
  SpawnOptions,
  StepOptions,
  TerminalOptions,
  WaitOptions,
} from './types.js';

const FROM_THE_START = { stdoutOffset: 0, stderrOffset: 0 };

export interface Opening {
  readonly sandbox: SandboxInfo;
  /** Null for a caller that has attached. */
  readonly token: string | null;
  readonly resumed: boolean;
  readonly named: boolean;
  /** For its children. */
  readonly secrets: Secrets | null;
}

function planCommand(kind: 'exec' | 'shell' | 'spawn', command: Command, options?: SpawnOptions): Plan {
  const [signal, { stdin, ...rest }] = takeSignal(options, kind);
  if (stdin == null) return planStep(kind, { kind, command }, { ...rest, signal });
  const { payload, upload } = outgoing(bytesOf(stdin, `stdin of ${kind}`), `stdin of ${kind}`);
  return planStep(kind, { kind, command, stdin: payload }, { ...rest, signal }, upload);
}

export class Sandbox {
  readonly name: string;
  readonly id: string;
  /** From 1. `ifExists: 'restart'` begins another. */
  readonly attempt: number;
  /** It existed before this handle. */
  readonly resumed: boolean;
  /** As it was when this handle was made. An ended sandbox still answers its recorded steps. */
  readonly status: SandboxStatus;
  readonly #steps: Steps;
  readonly #transfers: Transfers | null;
  readonly #named: boolean;
  readonly #secrets: Secrets | null;
  #files: Files | null = null;
  #rememberedKeys: Set<string> | null = null;

  /** @internal */
  constructor(link: Link, transfers: Transfers | null, { sandbox, token, resumed, named, secrets }: Opening) {
    this.name = sandbox.name;
    this.id = sandbox.id;
    this.attempt = sandbox.attempt;
    this.resumed = resumed;
    this.status = sandbox.status;
    const fastForwards = resumed && token !== null && sandbox.stepCount > STEPS_MIN;
    this.#steps = new Steps(link, sandbox, token, fastForwards ? new ReadAhead(link, sandbox) : null);
    this.#transfers = transfers;
    this.#named = named;
    this.#secrets = secrets;
  }

  /** @internal For the gateway, which streams what the methods here hold whole. */
  static stepsOf(box: Sandbox): Steps {
    return box.#steps;
  }

  /** Where it runs, or ran. */
  get node(): string {
    return this.#steps.node;
  }

  get files(): Files {
    return (this.#files ??= new Files(this.#steps, this.#transfers));
  }

  get ports(): Ports {
    return new Ports(this.#steps);
  }

  /** Only a full VM has these three. */
  get keyboard(): Keyboard {
    return new Keyboard(this.#steps);
  }

  get mouse(): Mouse {
    return new Mouse(this.#steps);
  }

  get serial(): Serial {
    return new Serial(this.#steps);
  }

  /** A full VM's screen, as a PNG. */
  async screenshot(options?: StepOptions): Promise<Uint8Array> {
    const plan = planStep('screenshot', { kind: 'screenshot' }, options);
    return this.#steps.complete(plan, (end) => fetchPayload(this.#steps, dataOf(end), plan.signal));
  }

  /** Runs a script, or an argv array, in a fresh process. A non-zero exit is a result, not an exception. */
  exec(command: Command, options?: ExecOptions): Promise<CommandResult> {
    return this.#command('exec', command, options);
  }

  /** Runs a script in the sandbox's persistent shell, after those that were called before it. */
  shell(command: string, options?: ShellOptions): Promise<CommandResult> {
    return this.#command('shell', command, options);
  }

  /** Calls `make` and records its value, or gives the value that is recorded under `key` without calling it. */
  remember<T>(key: string, make: () => T | Promise<T>, options?: RememberOptions): Promise<T> {
    return remember(this.#steps, (this.#rememberedKeys ??= new Set()), key, make, options) as Promise<T>;
  }

  /** Starts a background process, and returns as soon as the step is accepted. */
  async spawn(command: Command, options?: SpawnOptions): Promise<Process> {
    const plan = { ...planCommand('spawn', command, options), prompt: true };
    return this.#steps.run(plan, ({ number, replayed }) => new Process(this.#steps, number, replayed));
  }

  /** The background process that step number `step` started. */
  process(step: number): Process {
    return new Process(this.#steps, check(count.min(1), step, 'step number'), false);
  }

  /** Starts a process on a terminal: by default, an interactive shell. */
  async terminal(options?: TerminalOptions): Promise<Terminal> {
    const [signal, { columns, rows, ...rest }] = takeSignal(options, 'terminal');
    const fields = { kind: 'terminal', columns: columns ?? 80, rows: rows ?? 24 };
    const plan = { ...planStep('terminal', fields, { ...rest, signal }), prompt: true };
    return this.#steps.run(plan, ({ number, replayed }) => new Terminal(this.#steps, number, replayed));
  }

  /** Kills every process of the sandbox, the persistent shell too. Its files stay. */
  async killProcesses(options?: StepOptions): Promise<void> {
    return this.#steps.perform(planStep('killProcesses', { kind: 'kill-all' }, options));
  }

  /** Replaces what it may reach, and cuts the connections that are no longer allowed. Later steps wait for that. */
  async setNetwork(rules: NetworkRules, options?: StepOptions): Promise<void> {
    const fields = { ...check(networkRules, rules, 'rules of setNetwork'), kind: 'set-network' };
    return this.#steps.perform(planStep('setNetwork', fields, options));
  }

  /** Packs its files, as they are at one instant, into an image. Gives a name to pass as `image`, on any node. */
  async snapshot(options?: SnapshotOptions): Promise<string> {
    const plan = planStep('snapshot', { kind: 'snapshot' }, options);
    return this.#steps.complete(plan, (end) => resultOf(end, 'image').image);
  }

  /** Starts `count` sandboxes with its files and settings, all or none. A resumed worker gets the same ones. */
  async fork(count: number, options?: ForkOptions): Promise<Sandbox[]> {
    const children = await fork(this.#steps, { named: this.#named, secrets: this.#secrets }, count, options);
    return children.map((child) => new Sandbox(this.#steps.link, this.#transfers, child));
  }

  /** Freezes it, pages it out and stops its clocks, a running command's too. Any later step wakes it. Not a step. */
  async pause(options?: WaitOptions): Promise<SandboxInfo> {
    const { name, id, token, link } = this.#steps;
    const request = { name, id, token, caller: link.caller, requestId: link.random.id() };
    return askUntilSettled(link, 'pause', request, onlySignal(options, 'pause'));
  }

  /** Wakes it without a step. No harm if it is awake. */
  async wake(options?: WaitOptions): Promise<SandboxInfo> {
    const { name, id, token, link } = this.#steps;
    return askUntilSettled(
      link,
      'wake',
      { name, id, token, caller: link.caller },
      onlySignal(options, 'wake'),
    );
  }

  /** Has it stop or pause `inMs` from now, in place of any earlier deadline. Null: never. Not a step. */
  async setDeadline(inMs: number | null, options?: DeadlineOptions): Promise<SandboxInfo> {
    const [signal, rest] = takeSignal(options, 'setDeadline');
    const { name, id, token, link } = this.#steps;
    const own = { name, id, token, caller: link.caller, requestId: link.random.id(), inMs };
    const request = check(
      REQUESTS.deadline,
      withOptions(own, rest, 'setDeadline'),
      'arguments of setDeadline',
    );
    return (await abandonable(link.ask('deadline', request, { signal }), signal)).sandbox;
  }

  /** What it uses now. Not a step, and it wakes nothing. */
  async measure(options?: MeasureOptions): Promise<Measurement> {
    const [signal, rest] = takeSignal(options, 'measure');
    const { name, id, link } = this.#steps;
    const request = check(REQUESTS.measure, withOptions({ name, id }, rest, 'measure'), 'options of measure');
    return abandonable(link.ask('measure', request, { signal }), signal);
  }

  /** Ends the sandbox and keeps its history. No harm if it has ended. Not a step. */
  async stop(options?: WaitOptions): Promise<SandboxInfo> {
    const signal = onlySignal(options, 'stop');
    const { name, id, token, link } = this.#steps;
    const reply = link.ask('stop', { name, id, token, caller: link.caller }, { signal });
    return (await abandonable(reply, signal)).sandbox;
  }

  /** Stops an unnamed sandbox, which nobody could open again, unless the client has let go of it by closing. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#named && !this.#steps.link.closed) await this.stop();
  }

  async #command(kind: 'exec' | 'shell', command: Command, options?: ExecOptions): Promise<CommandResult> {
    const [signal, { onStdout, onStderr, ...rest }] = takeSignal(options, kind);
    const steps = this.#steps;
    const plan = planCommand(kind, command, { ...rest, signal });
    if (onStdout == null && onStderr == null) {
      return steps.complete(plan, (end) => commandResult(steps, end, signal));
    }
    if (onStdout != null) checkFunction(onStdout, `onStdout of ${kind}`);
    if (onStderr != null) checkFunction(onStderr, `onStderr of ${kind}`);
    return steps.run({ ...plan, prompt: true }, async (accepted) => {
      for await (const { stream, text, data } of readOutput(steps, accepted.number, FROM_THE_START, signal)) {
        await (stream === 'stdout' ? onStdout : onStderr)?.(text, data);
      }
      return commandResult(steps, await steps.finish(accepted, signal), signal);
    });
  }
}
