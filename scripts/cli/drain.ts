// `rollbox drain`.
import { setTimeout as sleep } from 'node:timers/promises';
import { failure } from '../../actors/protocol/errors.js';
import type { Client } from '../../sdk/index.js';
import { withCluster } from './connection.js';
import { EXIT } from './exit-codes.js';
import { counted, print, printJson, say } from './print.js';

interface DrainFlags {
  readonly evict?: boolean;
  readonly timeout?: number;
  readonly undo?: boolean;
  readonly json?: boolean;
}

const POLL_MS = 500;

/** Returns how many sandboxes the node holds when the wait ends. */
async function empty(client: Client, node: string, { evict, timeout }: DrainFlags): Promise<number> {
  const deadlineMs = performance.now() + (timeout ?? (evict ? 0 : Infinity));
  for (let shown = 0; ; await sleep(POLL_MS)) {
    const late = performance.now() >= deadlineMs;
    const { sandboxes } = await client.drain(node, { evict: evict && late });
    if (sandboxes === 0 || (late && !evict)) return sandboxes;
    if (sandboxes !== shown)
      say(`${node}: waiting for ${counted(sandboxes, 'sandbox', 'sandboxes')} to end.`);
    shown = sandboxes;
  }
}

export async function drain(node: string, flags: DrainFlags): Promise<void> {
  if (flags.undo && (flags.evict || flags.timeout)) {
    throw failure('invalid', '--undo goes with neither --evict nor --timeout.');
  }
  const sandboxes = await withCluster(async (client) => {
    const known = (await client.status()).nodes.map((info) => info.node);
    if (!known.includes(node)) {
      const some = known.length > 8 ? '"rollbox status" lists them' : `There are: ${known.join(', ')}`;
      throw failure('not-found', `No node is named "${node}". ${some}.`);
    }
    return flags.undo ? (await client.drain(node, { undo: true })).sandboxes : empty(client, node, flags);
  });

  if (sandboxes > 0 && !flags.undo) process.exitCode = EXIT.failure;
  if (flags.json) printJson({ node, draining: !flags.undo, sandboxes });
  else if (flags.undo) print(`${node} takes sandboxes again.`);
  else if (sandboxes === 0) print(`${node} is empty, and takes no sandboxes until "rollbox drain --undo".`);
  else print(`${node} is draining and still holds ${sandboxes}. Wait again, or end them with --evict.`);
}
