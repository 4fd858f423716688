// The sandbox that `exec` and `shell` act on.
import { hasCode } from '../../actors/protocol/errors.js';
import type { Labels } from '../../actors/protocol/fields.js';
import type { Client, CommandResult, OpenOptions, Priority, Sandbox } from '../../sdk/index.js';
import { withWorker } from './connection.js';
import { commandExitCode } from './exit-codes.js';
import { say } from './print.js';

export interface TargetFlags {
  readonly user?: string;
  readonly cwd?: string;
  readonly env?: Record<string, string>;
  readonly timeout?: number;
  readonly fresh?: boolean;
  readonly backend?: OpenOptions['backend'];
  readonly image?: string;
  readonly layer?: string[];
  readonly cpus?: number;
  readonly memory?: number;
  readonly disk?: number;
  readonly network?: OpenOptions['network'];
  readonly priority?: Priority;
  readonly label?: Labels;
}

export const ENDING_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** Attaching, unlike opening, leaves the sandbox's worker and the positions of its steps as they are. */
async function attachOrCreate(client: Client, name: string, flags: TargetFlags): Promise<Sandbox> {
  const options = creationOptions(flags);
  try {
    await client.sandbox({ ...options, name, ifExists: flags.fresh ? 'restart' : 'fail' });
    say(`Created sandbox ${JSON.stringify(name)}. It is kept until "rollbox stop", or a day without use.`);
  } catch (error) {
    if (!hasCode(error, 'already-exists')) throw error;
    if (Object.values(options).some((value) => value !== undefined)) {
      say(
        `${JSON.stringify(name)} exists, and keeps its own backend, image, limits, network, priority and labels. --fresh replaces it.`,
      );
    }
  }
  return client.attach(name);
}

function creationOptions(flags: TargetFlags): OpenOptions {
  const { backend, image, layer, cpus, memory, disk, network, priority, label } = flags;
  return {
    backend,
    image,
    layers: layer,
    cpus,
    memoryMb: memory,
    diskMb: disk,
    network,
    priority,
    labels: label,
  };
}

/** Runs a command in the named sandbox, or in one that lasts as long, and makes its exit code ours. */
export async function inTarget(
  name: string | undefined,
  flags: TargetFlags,
  work: (box: Sandbox) => Promise<CommandResult>,
): Promise<void> {
  const result = await withWorker(async (client) => {
    if (name !== undefined) return work(await attachOrCreate(client, name, flags));
    const box = await client.sandbox(creationOptions(flags));
    try {
      return await work(box);
    } finally {
      await box.stop();
    }
  });
  if (result.outcome === 'timed-out') say('rollbox: the command timed out.');
  if (result.outcome === 'out-of-memory') say('rollbox: the command ran out of memory. See --memory.');
  process.exitCode = commandExitCode(result);
}
