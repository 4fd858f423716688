// A real node in a temporary home, driven through the command line, and torn down with its test.
import { spawn, type ChildProcess } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { serverPid } from '../../journal/server/index.js';
import { readNodeFile } from '../../sdk/home.js';
import { connect, type Client } from '../../sdk/index.js';
import { homePaths } from '../node/home-files.js';
import { daemonPid, processMark } from '../node/lock.js';

export const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));
export const CLI = fileURLToPath(new URL('../cli/main.js', import.meta.url));

export interface Ran {
  /** Null if a signal ended it. */
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export interface Launched {
  readonly child: ChildProcess;
  /** What it has printed so far. */
  readonly printed: { stdout: string; stderr: string };
  readonly ended: Promise<Ran>;
}

export interface RunOptions {
  readonly env?: NodeJS.ProcessEnv;
  /** Null leaves stdin open. */
  readonly input?: string | Uint8Array | null;
}

interface NodeOptions {
  /** Flags for the first `rollbox up`. The home remembers them. */
  readonly args?: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
}

type Test = { teardown(work: () => Promise<void>): void };

/** Polls until `probe` gives something truthy. The deadline only turns a hang into a message. */
export async function until<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadlineMs = performance.now() + 180_000; performance.now() < deadlineMs; await sleep(25)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}

async function kill(pid: number): Promise<void> {
  const mark = processMark(pid);
  process.kill(pid, 'SIGKILL');
  await until(`process ${pid} is gone`, () => processMark(pid) !== mark);
}

export class TestNode {
  /** A scratch folder, removed with the test. */
  readonly folder = mkdtempSync(join(tmpdir(), 'rollbox-test-'));
  readonly home = join(this.folder, 'home');
  /** The environment in which a child process finds this node, and no other. */
  readonly env: NodeJS.ProcessEnv;
  private readonly clients: Client[] = [];
  private readonly launched: Launched[] = [];

  /** A home with no node in it yet. */
  constructor(t: Test, env: NodeJS.ProcessEnv = {}) {
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^(ROLLBOX_(?!ACCELERATOR$)|NODE_OPTIONS$)/.test(name),
    );
    const store = process.env.ROLLBOX_STORE || join(CHECKOUT, '.cache', 'store');
    this.env = { ...Object.fromEntries(inherited), ROLLBOX_HOME: this.home, ROLLBOX_STORE: store, ...env };
    t.teardown(() => this.remove());
  }

  static async start(t: Test, { args = [], env }: NodeOptions = {}): Promise<TestNode> {
    const node = new TestNode(t, env);
    await node.up(args);
    return node;
  }

  /** What the daemon last wrote to node.json. */
  get file(): NonNullable<ReturnType<typeof readNodeFile>> {
    const file = readNodeFile(this.home);
    if (!file) throw new Error(`No node has started in ${this.home}.`);
    return file;
  }

  /** The client is closed with the test. */
  async connect(options: Parameters<typeof connect>[0] = {}): Promise<Client> {
    const client = await connect({ url: this.file.url, token: this.file.token ?? undefined, ...options });
    this.clients.push(client);
    return client;
  }

  /** Starts any program in this node's environment. It is killed with the test. */
  launch(program: string, args: readonly string[], { env, input = '' }: RunOptions = {}): Launched {
    const child = spawn(program, args, { cwd: this.folder, env: { ...this.env, ...env } });
    const printed = { stdout: '', stderr: '' };
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text: string) => (printed[stream] += text));
    }
    child.stdin.on('error', () => {});
    if (input !== null) child.stdin.end(input);
    const ended = new Promise<Ran>((resolve, reject) => {
      child.on('error', reject).on('close', (code) => resolve({ code, ...printed }));
    });
    this.launched.push({ child, printed, ended });
    return { child, printed, ended };
  }

  /** Starts `rollbox ...args`, in `folder`. */
  launchCli(args: readonly string[], options?: RunOptions): Launched {
    return this.launch(process.execPath, [CLI, ...args], options);
  }

  /** Runs `rollbox ...args` to its end, whatever its exit code. */
  cli(args: readonly string[], options?: RunOptions): Promise<Ran> {
    return this.launchCli(args, options).ended;
  }

  /** Its stdout. Throws unless it exits with 0. */
  async succeed(args: readonly string[], options?: RunOptions): Promise<string> {
    const { code, stdout, stderr } = await this.cli(args, options);
    if (code !== 0) throw new Error(`rollbox ${args.join(' ')} ended with ${code}:\n${stderr}${stdout}`);
    return stdout;
  }

  /** Returns once the node serves and reaches its journal. */
  async up(args: readonly string[] = []): Promise<void> {
    await this.succeed(['up', ...args]);
  }

  async down(): Promise<void> {
    await this.succeed(['down']);
  }

  /** SIGKILL. The daemon stays dead until `up`. */
  async killDaemon(): Promise<void> {
    const pid = daemonPid(this.home);
    if (pid === null) throw new Error('There is no daemon to kill.');
    await kill(pid);
  }

  /** The private NATS server's process. */
  natsPid(): Promise<number> {
    return until('nats-server runs', () => serverPid(homePaths(this.home).server));
  }

  /** SIGKILL. A living daemon restarts the server by itself. */
  async killNats(): Promise<void> {
    await kill(await this.natsPid());
  }

  private async remove(): Promise<void> {
    for (const { child } of this.launched) child.kill('SIGKILL');
    await Promise.allSettled(this.clients.map((client) => client.close()));
    await this.down();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
