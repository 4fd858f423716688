// The sandbox in which steps run. It has one at a time, and leaves none behind.
import { randomUUID } from 'node:crypto';
import { hasCode, WorkloadError } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Client } from '../client/client.js';
import type { Sandbox } from '../client/sandbox.js';
import type { CommandResult } from '../client/types.js';
import type { Cargo } from './cargo.js';
import { commandFailure, workloadFailure } from './failure.js';
import type { CheckedOptions } from './input.js';
import type { Run, Step } from './recipe.js';
import { END, recordOf, unpackCommand } from './records.js';
import { locatedAt } from './refusal.js';

const TIMEOUT_MS = 3_600_000;
/** Ends the sandbox of a builder that was killed. */
const IDLE_TIMEOUT_MS = 900_000;
const BATCH_BYTES = 4 << 20;

export class Workbench {
  #name: string | null = null;
  #box: Sandbox | null = null;

  constructor(
    private readonly client: Client,
    private readonly options: CheckedOptions,
    private readonly signal: AbortSignal | null,
  ) {}

  /** Performs a step on `image`, or on what the sandbox holds if one is open. Null if no file changed. */
  async perform(step: Step, cargo: Cargo | null, image: string): Promise<string | null> {
    const { signal } = this;
    try {
      const box = (this.#box ??= await this.#open(image));
      const result = await this.#work(box, step, cargo);
      if (result === null) return null;
      if (!result.ok) throw commandFailure(step, result);
      await box.killProcesses({ signal });
      return await box.snapshot({ signal });
    } catch (error) {
      throw error instanceof WorkloadError ? workloadFailure(step, error) : locatedAt(step.place, error);
    }
  }

  /** Its history goes too, as that holds a copy of all that was sent in. */
  async close(): Promise<void> {
    const name = this.#name;
    this.#name = this.#box = null;
    if (name !== null) await this.client.delete(name);
  }

  async #open(image: string): Promise<Sandbox> {
    try {
      return await this.#create(image);
    } catch (error) {
      if (!hasCode(error, 'invalid') || !error.details.setting) throw error;
    }
    // Each step names its own user and folder, and may be the one that mends the image's.
    await this.close();
    const settings = { user: 'root', workdir: '/' };
    return this.#create((await this.client.images.define({ from: image, settings, signal: this.signal })).id);
  }

  /** It takes no signal: a creation that was abandoned could arrive after its removal. */
  #create(image: string): Promise<Sandbox> {
    const { cpus, memoryMb, diskMb, network, secrets, name } = this.options;
    this.signal?.throwIfAborted();
    this.#name = `rollbox-build/${randomUUID()}`;
    return this.client.sandbox({
      ...{ name: this.#name, image, cpus, memoryMb, diskMb, network, secrets },
      labels: { 'rollbox-build': name ?? '' },
      idleTimeoutMs: IDLE_TIMEOUT_MS,
    });
  }

  get #bounds(): { timeoutMs: number; mergeStderr: true; signal: AbortSignal | null } {
    return { timeoutMs: this.options.timeoutMs ?? TIMEOUT_MS, mergeStderr: true, signal: this.signal };
  }

  async #work(box: Sandbox, step: Step, cargo: Cargo | null): Promise<CommandResult | null> {
    const { work, settings } = step;
    if (work?.kind === 'run') return this.#run(box, step, work);
    if (work?.kind === 'copy' && cargo) return this.#unpack(box, work.owner ?? '0:0', cargo.records());
    if (await this.#hasFolder(box, settings.workdir)) return null;
    return this.#unpack(box, settings.user, [
      recordOf({ kind: 'folder-if-missing', path: settings.workdir }),
      END,
    ]);
  }

  async #hasFolder(box: Sandbox, path: string): Promise<boolean> {
    try {
      await box.files.list(path, { signal: this.signal });
      return true;
    } catch (error) {
      if (hasCode(error, 'file-not-found', 'file-error')) return false;
      throw error;
    }
  }

  async #run(
    box: Sandbox,
    { settings }: Step,
    { command, args, user, script, offline }: Run,
  ): Promise<CommandResult> {
    const { network, secrets, onProgress } = this.options;
    if (network) await box.setNetwork(offline ? { allow: [] } : network, { signal: this.signal });
    if (script !== undefined)
      await box.files.write(command[0] ?? '', script, { mode: 0o755, signal: this.signal });
    const env = Object.entries({ ...args, ...settings.env }).filter(
      ([name]) => !Object.hasOwn(secrets ?? {}, name),
    );
    return box.exec(command, {
      ...this.#bounds,
      user,
      cwd: settings.workdir,
      env: Object.fromEntries(env),
      outputBytesMax: LIMITS.outputBytes,
      onStdout: onProgress && ((text) => onProgress({ kind: 'output', text })),
    });
  }

  async #unpack(
    box: Sandbox,
    owner: string,
    records: AsyncIterable<Buffer> | Buffer[],
  ): Promise<CommandResult> {
    const { signal } = this;
    const unpacker = await box.spawn(unpackCommand(owner), {
      ...this.#bounds,
      user: '0:0',
      cwd: '/',
      keepStdinOpen: true,
    });
    let batch: Buffer[] = [];
    let sizeBytes = 0;
    let hasEnded = false;
    const ended = unpacker.wait({ signal }).finally(() => (hasEnded = true));
    // Its failure is thrown below, unless reading the context fails first.
    ended.catch(() => {});
    async function send(): Promise<void> {
      await unpacker.stdin.write(Buffer.concat(batch), { signal });
      [batch, sizeBytes] = [[], 0];
    }
    for await (const record of records) {
      batch.push(record);
      if ((sizeBytes += record.length) >= BATCH_BYTES || record === END) await send();
      if (hasEnded) break;
    }
    return ended;
  }
}
