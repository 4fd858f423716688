// Whether a credential may make a request. NATS has established whose request it is; this judges the rest.
import type { ProjectJournal } from '../projects/journal.js';
import type { Tree } from '../projects/tree.js';
import { failure } from '../protocol/errors.js';
import { ROOT_PROJECT } from '../protocol/projects.js';
import type { Right } from '../protocol/rights.js';
import { decideRevoke, ended, withOffspring } from './decide.js';
import type { Keyring } from './keyring.js';
import type { Credential } from './records.js';

/** Null unless the project is recorded, and is not being deleted. */
export function stampOf(tree: Tree, project: string): string | null {
  const account = tree.account(project);
  return account && !account.closing ? (account.record?.uid ?? ROOT_PROJECT) : null;
}

export function hasItsProject(tree: Tree, { project, projectStamp }: Credential): boolean {
  return stampOf(tree, project) === projectStamp;
}

/** Throws `denied` unless the credential is in force, and opens `project`. */
export async function admitHolder(
  keyring: Keyring,
  projects: ProjectJournal,
  id: string,
  project: string,
): Promise<Credential> {
  const holder = await keyring.require(id);
  const opens = (): boolean =>
    hasItsProject(projects.tree, holder) && projects.tree.isWithin(project, holder.project);
  // The project may be newer than what this node has read.
  if (!opens()) await projects.refresh();
  if (opens()) return holder;
  if (!hasItsProject(projects.tree, holder)) throw ended();
  throw failure(
    'denied',
    `This credential has no access to project "${project}". It opens "${holder.project}" and the projects below it.`,
  );
}

export function requireRight(holder: Credential, right: Right, operation: string): void {
  if (right === 'operator') {
    throw failure('denied', `"${operation}" affects every project, so it needs the cluster's own token.`);
  }
  if (right === 'write' && holder.readOnly) {
    throw failure(
      'denied',
      `This credential is read-only, and that "${operation}" request would change something.`,
    );
  }
}

/** Revokes the credentials of projects that are gone. Nodes refuse them anyway; this has NATS cut them off. */
export async function revokeOrphans(keyring: Keyring, projects: ProjectJournal): Promise<void> {
  const isOrphan = (credential: Credential): boolean =>
    credential.revokedAtMs === null && !hasItsProject(projects.tree, credential);
  if (!keyring.records.all().some(isOrphan)) return;
  await keyring.commit(async (all) => {
    // After the records: a project is older than its credentials.
    await projects.refresh();
    return decideRevoke(withOffspring(all, new Set(all.filter(isOrphan).map(({ id }) => id))));
  });
}
