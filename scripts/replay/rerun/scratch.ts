// A branch that lasts as long as one command.
import { randomBytes } from 'node:crypto';
import { errorFrom, failure, hasCode, messageOf } from '../../../actors/protocol/errors.js';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import type { Branch, BranchOptions, Client } from '../../../sdk/index.js';
import { withWorker } from '../../cli/connection.js';
import { signalExitCode } from '../../cli/exit-codes.js';
import { say } from '../../cli/print.js';
import { ENDING_SIGNALS } from '../../cli/target.js';
import { clusterSource } from '../cluster-source.js';
import { withSource, type SourceFlags } from '../open-source.js';
import type { Source } from '../source.js';
import { Timeline } from '../timeline.js';
import { requireUnmasked } from './masked.js';

const PROGRESS_EVERY_MS = 5000;

export interface RerunFlags extends SourceFlags {
  readonly attempt?: number;
  readonly secret?: readonly string[];
  readonly gapMax?: number;
}

export interface Scratch {
  readonly client: Client;
  readonly source: Source;
  readonly original: Timeline;
  readonly name: string;
  /** Aborts on Ctrl-C, though not while the sandbox is being created: it could then outlive its removal. */
  readonly signal: AbortSignal;
  branch(options: BranchOptions): Promise<Branch>;
}

function secretsOf({ secret = [] }: RerunFlags): Record<string, string> {
  const entry = (name: string): [string, string] => {
    const value = process.env[name];
    if (value !== undefined) return [name, value];
    const shown = JSON.stringify(name.replace(/=.*/s, '=…'));
    throw failure(
      'invalid',
      `--secret takes the name of a variable of the environment, and ${shown} is not set.`,
    );
  };
  return Object.fromEntries(secret.map(entry));
}

/** Says on stderr how the branch is known to be unlike its original. */
export function sayDoubts({ notes, differences }: Branch): void {
  for (const note of notes) say(`Note: ${note}`);
  for (const { step, recorded, now } of differences)
    say(`Warning: step ${step} ended otherwise this time: ${now}, where ${recorded} was recorded.`);
}

function withAdvice(error: unknown): unknown {
  if (!hasCode(error, 'unsupported') || error.details.reason !== 'secrets') return error;
  return errorFrom({ ...error.toJSON(), message: `${error.message} Export each, and give --secret NAME.` });
}

class Interruption {
  received: string | null = null;
  readonly controller = new AbortController();
  #heeded = true;

  constructor(name: string) {
    for (const signal of ENDING_SIGNALS) {
      process.on(signal, () => {
        if (this.received && signal === 'SIGINT') {
          say(`Sandbox ${name} may be left. "rollbox stop ${name}" ends it.`);
          process.exit(signalExitCode(signal));
        }
        this.received = signal;
        this.heed(this.#heeded);
      });
    }
  }

  heed(heeded: boolean): void {
    this.#heeded = heeded;
    if (heeded && this.received) this.controller.abort();
  }
}

async function inScratch(
  { client, source, original }: Pick<Scratch, 'client' | 'source' | 'original'>,
  given: BranchOptions,
  work: (scratch: Scratch) => Promise<void>,
): Promise<void> {
  const name = `rerun-${randomBytes(8).toString('hex')}`;
  const interruption = new Interruption(name);
  const { signal } = interruption.controller;
  const { sandbox, steps } = original;
  let saidAtMs = performance.now();
  const branch = async (options: BranchOptions): Promise<Branch> => {
    const beforeStep: BranchOptions['beforeStep'] = (step, box) => {
      interruption.heed(true);
      if (performance.now() - saidAtMs >= PROGRESS_EVERY_MS) {
        saidAtMs = performance.now();
        say(`Running step ${step} of ${options.at ?? steps.length} again.`);
      }
      return options.beforeStep?.(step, box);
    };
    if (!source.client)
      requireUnmasked(original, Object.values(given.secrets ?? {}), options.at ?? steps.length);
    const clocks = { idleTimeoutMs: DEFAULTS.idleTimeoutMs, lifetimeMs: DEFAULTS.lifetimeMs };
    const own = { name, attempt: sandbox.attempt, source, signal, beforeStep };
    interruption.heed(false);
    try {
      return await client.branch(sandbox.name, { ...given, ...clocks, ...options, ...own });
    } finally {
      interruption.heed(true);
    }
  };
  try {
    await work({ client, source, original, name, signal, branch });
  } catch (error) {
    if (!interruption.received) throw withAdvice(error);
  } finally {
    await client.delete(name).catch((error: unknown) => {
      if (!hasCode(error, 'not-found')) say(`Sandbox ${name} could not be removed: ${messageOf(error)}`);
    });
  }
  if (interruption.received) process.exitCode = signalExitCode(interruption.received);
}

/** With a file, the history is the file's and the sandbox is the cluster's. */
export function withScratch(
  name: string,
  flags: RerunFlags,
  work: (scratch: Scratch) => Promise<void>,
): Promise<void> {
  const given = { secrets: secretsOf(flags), gapMaxMs: flags.gapMax };
  return withSource(flags, async (first) => {
    const original = new Timeline(await first.trajectory(name, { attempt: flags.attempt }));
    return withWorker((client) => {
      // A worker's client waits out an outage, as a long run must.
      const source = first.client ? clusterSource(client) : first;
      return inScratch({ client, source, original }, given, work);
    });
  });
}
