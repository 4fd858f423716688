// A handle on an agent loop that runs in a sandbox. It holds nothing that the journal does not.
import { z } from 'zod';
import { RollboxError, errorFrom, failure, hasCode } from '../../actors/protocol/errors.js';
import { projectIdOf } from '../../actors/protocol/projects.js';
import { abandonable } from './abort.js';
import { onlySignal } from './arguments.js';
import type { Client } from './client.js';
import type { Link } from './link.js';
import { commandResult } from './results.js';
import { Sandbox } from './sandbox.js';
import type { CommandResult, History, OutputChunk, WaitOptions } from './types.js';

const LOG_CHARS_SHOWN = 2000;
/** A deleted project is made again to read its trajectories, for at most this long. */
const READING_MS = 600_000;
const REVIVALS_MAX = 8;

const report = z.union([
  z.strictObject({ value: z.json() }),
  z.object({
    error: z.object({
      code: z.string(),
      blame: z.enum(['caller', 'workload', 'platform']),
      retryable: z.boolean(),
      message: z.string(),
      details: z.record(z.string(), z.unknown()),
    }),
  }),
]);

export interface HostedResult<T = unknown> {
  /** What the loop returned. */
  readonly value: T;
  /** What it printed, on either stream. */
  readonly log: string;
  readonly durationMs: number;
}

/** What hosting takes beyond requests. `connect` supplies it. */
export interface Hosting {
  /** The Python client as a zip, which is also the program that runs the loop. */
  pythonClient(): Promise<Uint8Array>;
  /** Another client with the same credential. */
  connectTo(project: string): Promise<Client>;
}

export interface HostPorts extends Hosting {
  readonly client: Client;
  readonly link: Link;
}

export function projectNameOf(host: { readonly id: string }): string {
  return `hosted-${host.id}`;
}

/** Stops the loop's sandboxes and ends its credentials. The trajectories stay. */
export async function deleteProjectOf(
  { client, link }: HostPorts,
  host: { readonly id: string },
  signal: AbortSignal | null,
): Promise<void> {
  await client.projects
    .delete(projectIdOf(link.project, projectNameOf(host)), { signal })
    .catch((error: unknown) => {
      if (!hasCode(error, 'not-found')) throw error;
    });
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** A whole report stands even if the step ran out of time afterwards, while it cleaned up. */
function resultFrom({ stdout, stderr, outcome, exitCode, durationMs }: CommandResult): HostedResult {
  const { data } = report.safeParse(parsed(stdout));
  if (data && 'value' in data) return { value: data.value, log: stderr, durationMs };
  const log = stderr.slice(-LOG_CHARS_SHOWN);
  if (data) throw errorFrom({ ...data.error, details: { ...data.error.details, log } });
  const cause = {
    'timed-out': 'ran out of time. Its limit includes waiting for the model server',
    'out-of-memory': 'ran out of memory',
    signaled: 'was killed',
    exited: `did not start (exit ${exitCode}). Its image needs python3, 3.10 or later`,
  }[outcome];
  throw failure('loop-failed', `The loop ${cause}.`, { details: { outcome, log } });
}

export class HostedRollout {
  readonly name: string;
  /** The id of the sub-project that holds the loop's sandboxes. */
  readonly project: string;
  readonly #ports: HostPorts;
  readonly #box: Sandbox;
  readonly #step: number;

  /** @internal */
  constructor(
    ports: HostPorts,
    box: Sandbox,
    step: number,
    /** An earlier call began it. */
    readonly resumed: boolean,
  ) {
    this.name = box.name;
    this.project = projectIdOf(ports.link.project, projectNameOf(box));
    this.#ports = ports;
    this.#box = box;
    this.#step = step;
  }

  /** The loop's result or error, however often it is asked for. Once there is one, all that it used is released. */
  async wait<T = unknown>(options?: WaitOptions): Promise<HostedResult<T>> {
    const signal = onlySignal(options, 'wait');
    let end: CommandResult;
    try {
      end = await abandonable(this.#end(signal), signal);
    } catch (error) {
      if (!(error instanceof RollboxError) || error.retryable || error.code === 'closed') throw error;
      await this.#release(signal);
      if (error.blame !== 'workload') throw error;
      // What ran in the host is the trainer's program, so this must not be scored as the model's.
      throw failure('loop-failed', `The loop's own sandbox failed: ${error.message}`, {
        details: { cause: error.code },
      });
    }
    await this.#release(signal);
    return resultFrom(end) as HostedResult<T>;
  }

  /** What the loop prints, from its start and as it comes. */
  async *output(options?: WaitOptions): AsyncGenerator<OutputChunk, void> {
    for await (const chunk of this.#box
      .process(this.#step)
      .output({ signal: onlySignal(options, 'output') })) {
      if (chunk.stream === 'stderr') yield chunk;
    }
  }

  /** The trajectory of each sandbox that the loop has made so far, in the order of creation. Runs nothing. */
  async histories(options?: WaitOptions): Promise<History[]> {
    const signal = onlySignal(options, 'histories');
    const read = async (): Promise<History[]> => {
      await using inside = await this.#ports.connectTo(this.project);
      const histories = [];
      for (const { name } of await inside.list({ signal }))
        histories.push(await inside.history(name, { signal }));
      return histories;
    };
    // Another reader may delete it again under this one.
    for (let revivals = 0; ; revivals++) {
      try {
        const histories = await read();
        if (revivals > 0) await deleteProjectOf(this.#ports, this.#box, signal);
        return histories;
      } catch (error) {
        if (!hasCode(error, 'denied') || revivals === REVIVALS_MAX) throw error;
      }
      await this.#ports.client.projects.create(projectNameOf(this.#box), { expiresInMs: READING_MS, signal });
    }
  }

  /** Ends the loop, its sandboxes and its credential. The trajectories stay. No harm if it has ended. */
  async stop(options?: WaitOptions): Promise<void> {
    const signal = onlySignal(options, 'stop');
    await this.#box.stop({ signal });
    await deleteProjectOf(this.#ports, this.#box, signal);
  }

  /** Wakes a paused host, unless the credential is read-only. */
  async #end(signal: AbortSignal | null): Promise<CommandResult> {
    const steps = Sandbox.stepsOf(this.#box);
    const end = await steps
      .wait(this.#step, signal, true)
      .catch((error: unknown) =>
        hasCode(error, 'denied') ? steps.wait(this.#step, signal) : Promise.reject(error),
      );
    return commandResult(steps, end, signal);
  }

  /** A read-only credential may still have the result. */
  async #release(signal: AbortSignal | null): Promise<void> {
    await this.stop({ signal }).catch((error: unknown) => {
      if (!hasCode(error, 'denied')) throw error;
    });
  }
}
