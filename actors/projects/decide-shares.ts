// What nodes record of their sandboxes.
import { amountsOf, isSameUse, NO_USE, plus, type Use } from './amounts.js';
import type { TreeEvent } from './events.js';
import { requireRoom, spendCreation } from './room.js';
import type { Account, Tree } from './tree.js';

/** Keeps an entry far below the size of a message. What is left over goes into the next. */
export const SHARES_PER_DECISION = 2000;

/** Throws `quota`. */
export function decideClaim(account: Account, node: string, demand: Use, nowMs: number): TreeEvent[] {
  const asked = amountsOf(demand);
  const resources = ['sandboxes', 'cpus', 'memoryMb'] as const;
  // Nobody should be told to wait for a sandbox that could never fit.
  const hopeless = resources.filter((resource) =>
    account.lineage.some((above) => asked[resource] > (above.limit(resource) ?? Infinity)),
  );
  for (const resource of [...hopeless, ...resources])
    requireRoom(account, resource, asked[resource], 'use', account.id);
  const use = plus(account.shares.get(node) ?? NO_USE, demand);
  return [...spendCreation(account, nowMs), { type: 'share', id: account.id, node, use }];
}

/** Makes the node's share of one project what the node holds. */
export function decideShare(account: Account | null, node: string, held: Use = NO_USE): TreeEvent[] {
  if (!account) return [];
  const use = account.metered ? held : NO_USE;
  return isSameUse(use, account.shares.get(node) ?? NO_USE)
    ? []
    : [{ type: 'share', id: account.id, node, use }];
}

/** Gives back all that a node held up to `term`. Nothing happens if it has come back and written since. */
export function decideForfeit(tree: Tree, node: string, term: number): TreeEvent[] {
  const known = tree.terms.get(node) ?? 0;
  if (known > term) return [];
  const shares = tree.sharesOf(node).slice(0, SHARES_PER_DECISION);
  return [
    ...(known < term ? [{ type: 'term', node, term } as const] : []),
    ...shares.flatMap((account) => decideShare(account, node)),
  ];
}
