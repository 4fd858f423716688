// Drives a guest as a sandbox's actor does: it numbers the steps, and acknowledges each once it has the end.
import { createHash } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import type { Test } from 'tap';
import type { Backend, Guest, Placement, Source, Work } from '../../actors/ports/backend.js';
import type { RollboxError } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import type { ResolvedImage, SandboxSpec } from '../../actors/protocol/options.js';
import type { CommandEnd, FileEntry } from '../../actors/protocol/results.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** How many times longer the rows' times are on an emulated processor. Their sizes stay as they are. */
export const EMULATED_PACE = 10;

/** What a group of rows adds its rows to. */
export type Group = Pick<Test, 'test' | 'teardown'>;

const BOUNDS = { timeoutMs: null, cpuTimeoutMs: null, outputBytesMax: DEFAULTS.outputBytesMax };
const PLACE = { cwd: null, env: {}, user: null };
const STREAMS = { stdin: null, mergeStderr: false };

type Command = string | readonly string[];

export function exec(command: Command, changes: object = {}): Work {
  return { kind: 'exec', command, keepStdinOpen: false, ...BOUNDS, ...PLACE, ...STREAMS, ...changes };
}

export function shell(command: string, changes: object = {}): Work {
  return { kind: 'shell', command, ...BOUNDS, ...STREAMS, ...changes };
}

export function terminal(command: Command | null, changes: object = {}): Work {
  return { kind: 'terminal', command, columns: 80, rows: 24, ...BOUNDS, ...PLACE, ...changes };
}

export function write(path: string, data: string | Uint8Array | Source, changes: object = {}): Work {
  const source = typeof data === 'string' || data instanceof Uint8Array ? sourceOf(data) : data;
  return { kind: 'write', path, data: source, mode: null, user: null, ...changes };
}

/** A script that waits until `path` exists. Tests hold commands with this, never with a timer. */
export const gate = (path: string): string => `until [ -e ${path} ]; do sleep 0.02; done`;

export function sourceOf(data: string | Uint8Array): Source {
  const bytes = Buffer.from(data);
  return {
    sizeBytes: bytes.length,
    async *read(offset) {
      yield bytes.subarray(offset);
    },
  };
}

/** Bytes in which no block repeats, made as they are read. `before` is awaited ahead of each block. */
export function patternSource(sizeBytes: number, before?: (offset: number) => unknown): Source {
  const BLOCK = 200_003;
  return {
    sizeBytes,
    async *read(offset) {
      while (offset < sizeBytes) {
        await before?.(offset);
        const index = Math.floor(offset / BLOCK);
        const block = Buffer.alloc(Math.min(BLOCK, sizeBytes - index * BLOCK), `${index}\0\xff|`, 'latin1');
        yield block.subarray(offset - index * BLOCK);
        offset = index * BLOCK + block.length;
      }
    },
  };
}

export async function digestOf(chunks: AsyncIterable<Uint8Array>): Promise<string> {
  const hash = createHash('md5');
  for await (const chunk of chunks) hash.update(chunk);
  return hash.digest('hex');
}

/** Polls until `look` gives something truthy. The deadline only turns a hang into a failure. */
export async function until(what: string, look: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await delay(10)) {
    if (await look()) return;
  }
  throw new Error(`gave up waiting until ${what}`);
}

export async function errorOf(attempt: Promise<unknown>): Promise<RollboxError> {
  const outcome = await attempt.then(
    (value) => ({ value }),
    (error) => ({ error }),
  );
  if ('error' in outcome) return outcome.error;
  throw new Error(`expected an error, got ${JSON.stringify(outcome.value)?.slice(0, 500)}`);
}

export type Changes = Partial<Omit<SandboxSpec, 'image'>> & { image?: Partial<ResolvedImage> };

export function placementOf(
  id: string,
  image: ResolvedImage,
  changes: Changes = {},
): Placement & { gone: string[] } {
  const { backend, cpus, memoryMb, processesMax, idleTimeoutMs, lifetimeMs } = DEFAULTS;
  const defaults = {
    backend,
    cpus,
    memoryMb,
    processesMax,
    idleTimeoutMs,
    lifetimeMs,
    env: {},
    shellInit: '',
    priority: DEFAULTS.priority,
    pauseAfterMs: null,
    pausedTimeoutMs: DEFAULTS.pausedTimeoutMs,
  };
  const spec = { ...defaults, ...changes, image: { ...image, ...changes.image } };
  const gone: string[] = [];
  return { id, incarnation: 1, spec, gone, onGone: (reason) => gone.push(reason) };
}

/** A command's end, with its streams as text too. */
export type Ran = CommandEnd<Uint8Array> & { out: string; err: string };

export function ran(result: unknown): Ran {
  const end = result as CommandEnd<Uint8Array>;
  return { ...end, out: Buffer.from(end.stdout).toString(), err: Buffer.from(end.stderr).toString() };
}

export class Driver {
  last: number;

  constructor(
    public guest: Guest,
    readonly placement: ReturnType<typeof placementOf>,
  ) {
    this.last = guest.highWater;
  }

  /** A time, in any unit, within which this sandbox must get some work done. */
  paced(time: number): number {
    return this.guest.accelerator === 'emulation' ? time * EMULATED_PACE : time;
  }

  /** Begins a step and does not acknowledge it. */
  start(work: Work): { number: number; end: Promise<unknown> } {
    const number = ++this.last;
    const end = this.guest.run(number, work);
    end.catch(() => {});
    return { number, end };
  }

  async step<T>(work: Work, use: (result: never) => T | Promise<T> = (result) => result): Promise<T> {
    const { number, end } = this.start(work);
    try {
      return await use((await end) as never);
    } finally {
      this.guest.acknowledge(number);
    }
  }

  exec(command: Command, changes?: object): Promise<Ran> {
    return this.step(exec(command, changes), ran);
  }

  shell(command: string, changes?: object): Promise<Ran> {
    return this.step(shell(command, changes), ran);
  }

  /** The trimmed stdout of a command that must succeed. */
  async text(command: Command, changes?: object): Promise<string> {
    const { exitCode, outcome, out, err } = await this.exec(command, changes);
    if (exitCode !== 0) throw new Error(`${command} ended with ${exitCode ?? outcome}: ${err}`);
    return out.trim();
  }

  async holds(script: string): Promise<boolean> {
    return (await this.exec(script)).exitCode === 0;
  }

  write(path: string, data: string | Uint8Array | Source, changes?: object): Promise<unknown> {
    return this.step(write(path, data, changes));
  }

  reading<T>(
    path: string,
    use: (chunks: AsyncIterable<Uint8Array>) => Promise<T>,
    bytesMax = 2 ** 31,
  ): Promise<T> {
    return this.step({ kind: 'read', path, bytesMax }, ({ chunks }) => use(chunks));
  }

  read(path: string, bytesMax?: number): Promise<string> {
    const collect = async (chunks: AsyncIterable<Uint8Array>): Promise<string> => {
      const all = [];
      for await (const chunk of chunks) all.push(chunk);
      return Buffer.concat(all).toString();
    };
    return this.reading(path, collect, bytesMax);
  }

  list(path: string, entriesMax = 1000): Promise<FileEntry[]> {
    return this.step({ kind: 'list', path, entriesMax }, ({ entries }) => entries);
  }

  remove(path: string): Promise<unknown> {
    return this.step({ kind: 'remove', path });
  }

  /** Follows a step's stdout from its start until it holds `wanted`, and returns it. */
  async printed(number: number, wanted: string): Promise<string> {
    let seen = Buffer.alloc(0);
    await until(`step ${number} prints ${wanted}`, async () => {
      const { stdout } = await this.guest.output(number, seen.length, Number.MAX_SAFE_INTEGER, 1000);
      seen = Buffer.concat([seen, stdout.data]);
      return seen.includes(wanted);
    });
    return seen.toString();
  }
}

/** One backend, and the sandboxes that a test makes on it. */
export class Site {
  private count = 0;

  constructor(readonly backend: Backend) {}

  async placement(changes: Changes = {}): Promise<ReturnType<typeof placementOf>> {
    const image = await this.backend.resolve('base', []);
    return placementOf(`contract${++this.count}`, image, { backend: this.backend.kind, ...changes });
  }

  /** The sandbox is destroyed when `t` ends. */
  async sandbox(t: { teardown(undo: () => unknown): void }, changes?: Changes): Promise<Driver> {
    const placement = await this.placement(changes);
    t.teardown(() => this.backend.destroy(placement.id));
    return new Driver(await this.backend.create(placement), placement);
  }

  /** Takes the sandbox over as a new daemon would. */
  async adopt(box: Driver, openSteps: number[]): Promise<void> {
    const guest = await this.backend.adopt(box.placement, openSteps);
    if (!guest) throw new Error(`${box.placement.id} could not be adopted`);
    box.guest = guest;
  }
}
