// The most network that a project's sandboxes may be given. Every project above it has its say too.
import { failure } from '../protocol/errors.js';
import { parseDestination, type Destination, type Ports } from '../protocol/network.js';
import { ROOT_PROJECT } from '../protocol/projects.js';
import type { ProjectJournal } from './journal.js';
import type { Account } from './tree.js';

const spans = (outer: Ports, inner: Ports): boolean => outer[0] <= inner[0] && inner[1] <= outer[1];

/**
 * A narrower range is not less: one address opens the node where its range does not, and a private range opens what
 * 0.0.0.0/0 does not. A name is safe under 'internet', because it leads to a closed address only if that is named too.
 */
function includes(held: Destination, asked: Destination): boolean {
  switch (held.kind) {
    case 'internet':
      return asked.kind === 'internet' || asked.kind === 'host';
    case 'service':
      return asked.kind === 'service' && asked.name === held.name;
    case 'host':
      return (
        asked.kind === 'host' &&
        spans(held.ports, asked.ports) &&
        (held.name.startsWith('*') ? asked.name.endsWith(held.name.slice(1)) : asked.name === held.name)
      );
    case 'range':
      return (
        asked.kind === 'range' && spans(held.ports, asked.ports) && asked.range.join() === held.range.join()
      );
  }
}

/** Throws `denied` unless `account` may give out all of `entries`. */
export function requireReach(account: Account | null, entries: readonly string[]): void {
  for (const above of account?.lineage ?? []) {
    const held = above.record?.allow?.map(parseDestination);
    if (!held) continue;
    const beyond = entries.find((entry) => {
      const asked = parseDestination(entry);
      return !held.some((one) => includes(one, asked));
    });
    if (beyond === undefined) continue;
    const has = above.record?.allow?.join(', ') || 'no network';
    throw failure(
      'denied',
      `Project "${above.id}" may not allow ${JSON.stringify(beyond)}. It has: ${has}. Ask a project above it to add that to its "allow"; for a hosted loop, that is "tasksAllow".`,
    );
  }
}

/** With every change that was stored before this call. */
export async function freshAccount(projects: ProjectJournal, project: string): Promise<Account | null> {
  if (project === ROOT_PROJECT) return null;
  await projects.refresh();
  return projects.tree.account(project);
}
