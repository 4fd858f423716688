// What a project may still use or hand on, and the refusals that say why not.
import { errorData, errorFrom, type RollboxError } from '../protocol/errors.js';
import type { Resource } from '../protocol/projects.js';
import { UNIT } from './amounts.js';
import type { Bucket, TreeEvent } from './events.js';
import type { Account } from './tree.js';

/** A bucket whose time is further ahead than this was written by a wrong clock. */
const CLOCK_SKEW_MS = 5000;

const NOUNS: Record<Resource, string> = {
  sandboxes: 'sandboxes',
  cpus: 'CPUs',
  memoryMb: 'MiB of memory',
  creationsPerSecond: 'creations a second',
  subProjects: 'sub-projects',
};

export interface Room {
  readonly amount: number;
  /** Whose quota is the tightest. */
  readonly account: Account;
}

/** By how much `committed` may grow. Null if nothing limits it. */
function uncommitted(account: Account, resource: Resource): Room | null {
  const holder = account.lineage.find((above) => above.limit(resource) !== null);
  return holder
    ? { amount: (holder.limit(resource) ?? 0) - holder.committed[resource], account: holder }
    : null;
}

/** The nearest quota holds what was handed on. One further up is tighter only once it has been lowered. */
export function roomIn(account: Account, resource: Resource): Room | null {
  let room = uncommitted(account, resource);
  for (const above of account.lineage) {
    const amount = (above.limit(resource) ?? Infinity) - above.used[resource];
    if (room && amount < room.amount) room = { amount, account: above };
  }
  return room;
}

/** Throws unless `account` has `asked` more. The figures of a project above `viewer` are not the viewer's to see. */
export function requireRoom(
  account: Account,
  resource: Resource,
  asked: number,
  purpose: 'use' | 'hand on',
  viewer: string,
): void {
  const room = roomIn(account, resource);
  if (asked <= 0 || !room || asked <= room.amount) return;
  const holder = room.account;
  const limit = holder.limit(resource) ?? 0;
  const used = holder.used[resource];
  const facts = {
    limit: limit / UNIT,
    used: used / UNIT,
    handedOn: (holder.committed[resource] - used) / UNIT,
  };
  const visible = holder.lineage.some(({ id }) => id === viewer);
  const available = Math.max(0, room.amount) / UNIT;
  const why = visible
    ? `the quota of "${holder.id}" is ${facts.limit}, with ${facts.used} in use and ${facts.handedOn} more set aside for sub-projects`
    : 'it shares the quota of a project above it';
  const passing = purpose === 'use' && resource !== 'subProjects' && asked <= limit;
  const free =
    resource === 'subProjects' ? 'Delete a sub-project' : passing ? 'Wait, stop sandboxes' : 'Ask for less';
  const message =
    `Project "${account.id}" cannot ${purpose} ${asked / UNIT} more of its ${NOUNS[resource]}, as it has ${available} left: ${why}. ` +
    `${free}, or have the quota raised with "rollbox project update".`;
  const details = { project: account.id, resource, asked: asked / UNIT, available, ...(visible && facts) };
  throw errorFrom({ ...errorData('quota', message, { details }), retryable: passing });
}

function refilled(bucket: Bucket | null, perSecond: number, nowMs: number): Bucket {
  const burst = perSecond > 0 ? Math.max(1, perSecond) : 0;
  if (!bucket) return [burst, nowMs];
  const [creations, atMs] = bucket;
  const earned = (Math.max(0, nowMs - atMs) * perSecond) / 1000;
  return [Math.min(burst, creations + earned), atMs > nowMs + CLOCK_SKEW_MS ? nowMs : Math.max(atMs, nowMs)];
}

function tooFast(account: Account, perSecond: number, lacking: number, own: boolean): RollboxError {
  const retryAfterMs = perSecond > 0 ? Math.ceil((1000 * lacking) / perSecond) : null;
  const why = own
    ? `its quota is ${perSecond} creations a second`
    : 'a project above it is at its creations a second';
  const message =
    `Project "${account.id}" cannot create a sandbox now: ${why}. ` +
    `${perSecond > 0 ? 'Create them more slowly, or have' : 'Have'} the quota raised with "rollbox project update".`;
  const details = {
    project: account.id,
    resource: 'creationsPerSecond',
    retryAfterMs,
    ...(own && { limit: perSecond }),
  };
  return errorFrom({ ...errorData('quota', message, { details }), retryable: perSecond > 0 });
}

/** Every rate above pays too, or a project could gain creations by making sub-projects with full buckets. */
export function spendCreation(account: Account, nowMs: number): TreeEvent[] {
  return account.lineage.flatMap((above): TreeEvent[] => {
    const perSecond = above.record?.quota.creationsPerSecond;
    if (perSecond == null) return [];
    const [creations, atMs] = refilled(above.bucket, perSecond, nowMs);
    if (creations < 1) throw tooFast(account, perSecond, 1 - creations, above === account);
    return [{ type: 'bucket', id: above.id, bucket: [creations - 1, atMs] }];
  });
}
