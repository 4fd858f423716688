// What callers may do to projects. `actor` is the project that a request came in: it sees itself and what is below
// it, and changes only what is below it. Each function throws its refusal.
import { failure, type RollboxError } from '../protocol/errors.js';
import type { Request } from '../protocol/operations.js';
import {
  PROJECT_LIMITS,
  projectIdOf,
  RESOURCES,
  ROOT_PROJECT,
  type ProjectInfo,
  type Quota,
} from '../protocol/projects.js';
import { amounts, toUnits, UNIT } from './amounts.js';
import type { ProjectRecord, TreeEvent } from './events.js';
import { requireReach } from './reach.js';
import { requireRoom, roomIn } from './room.js';
import { Account, type Tree } from './tree.js';

export interface Occasion {
  readonly actor: string;
  readonly nowMs: number;
}

/** The same words whether it is another's or nobody's. */
export function noSuchProject(id: string): RollboxError {
  return failure(
    'not-found',
    `There is no project "${id}" here. It may have been deleted, or have expired. "rollbox project ls" lists the ids.`,
  );
}

/** A child of the root that has no record gets an account that is in no tree. */
export function visibleAccount(tree: Tree, id: string, actor: string): Account {
  const account = tree.isWithin(id, actor) ? tree.account(id) : null;
  if (account) return account;
  if (id !== actor || !tree.isWithin(id, actor)) throw noSuchProject(id);
  return Object.assign(new Account(id), { parent: tree.root });
}

export function infoOf(account: Account): ProjectInfo {
  const { id, record, used, metered } = account;
  const counted = (amount: number): number | null => (metered ? amount / UNIT : null);
  return {
    id,
    name: record?.name ?? id,
    parent: account.parent?.id ?? null,
    uid: record?.uid ?? null,
    createdAtMs: record?.createdAtMs ?? null,
    expiresAtMs: record?.expiresAtMs ?? null,
    closing: account.closing,
    quota: amounts((resource) => record?.quota[resource] ?? null),
    allow: record?.allow ?? null,
    used: {
      sandboxes: counted(used.sandboxes),
      cpus: counted(used.cpus),
      memoryMb: counted(used.memoryMb),
      subProjects: used.subProjects / UNIT,
    },
    available: amounts((resource) => {
      const room = roomIn(account, resource);
      return room && Math.max(0, room.amount) / UNIT;
    }),
  };
}

function limitsIn(quota: Quota | null | undefined): Quota {
  return Object.fromEntries(Object.entries(quota ?? {}).filter(([, value]) => value != null));
}

function requireOpen(account: Account): void {
  if (account.closing) throw failure('not-found', `Project "${account.id}" is being deleted. Use another.`);
}

function requirePlace(tree: Tree, parent: Account): void {
  const { depth, perTree, total } = PROJECT_LIMITS;
  const { lineage } = parent;
  if (lineage.length > depth)
    throw failure('quota', `Projects nest at most ${depth} deep. Make this one further up.`);
  if ((lineage.at(-2)?.used.subProjects ?? 0) >= perTree * UNIT)
    throw failure('quota', `A top-level project has at most ${perTree} projects below it. Delete some.`);
  if (tree.size >= total) throw failure('quota', `A cluster has at most ${total} projects. Delete some.`);
}

export function decideCreate(
  tree: Tree,
  request: Request<'project-create'>,
  { actor, nowMs, uid }: Occasion & { readonly uid: string },
): TreeEvent[] {
  const { name, expiresInMs, allow } = request;
  const parent = visibleAccount(tree, request.parent ?? actor, actor);
  requireOpen(parent);
  const id = projectIdOf(parent.id, name);
  const quota = limitsIn(request.quota);
  const existing = tree.get(id);
  if (existing?.closing) throw failure('unavailable', `Project "${id}" is still being deleted. Try again.`);
  if (existing) {
    if (allow && allow.join() !== existing.allow?.join())
      throw failure(
        'already-exists',
        `Project "${id}" exists, with another "allow". Update it, or use another name.`,
      );
    const other = RESOURCES.find((key) => quota[key] != null && quota[key] !== existing.quota[key]);
    if (!other) return [];
    throw failure(
      'already-exists',
      `Project "${id}" exists, with ${other} ${existing.quota[other] ?? 'unlimited'} and not ${quota[other]}. Update it, or use another name.`,
    );
  }

  requirePlace(tree, parent);
  requireReach(parent, allow ?? []);
  requireRoom(parent, 'subProjects', UNIT, 'use', actor);
  for (const resource of RESOURCES) {
    const itself = resource === 'subProjects' ? UNIT : 0;
    requireRoom(parent, resource, toUnits(quota[resource] ?? 0) + itself, 'hand on', actor);
  }
  const fresh = { uid, createdAtMs: nowMs, closing: false };
  const expiresAtMs = expiresInMs == null ? null : nowMs + Math.round(expiresInMs);
  const records: ProjectRecord[] = [
    { ...fresh, id, name, parent: parent.id, expiresAtMs, quota, ...(allow && { allow }) },
  ];
  if (!tree.account(parent.id))
    records.unshift({
      ...fresh,
      id: parent.id,
      name: parent.id,
      parent: ROOT_PROJECT,
      expiresAtMs: null,
      quota: {},
    });
  return records.map((record) => ({ type: 'project', record }));
}

function requireAbove(id: string, actor: string): void {
  if (id !== actor) return;
  throw failure(
    'denied',
    id === ROOT_PROJECT
      ? `Project "${id}" is the root: it has no quota, and stays. Make a project below it.`
      : `Project "${id}" cannot change or delete itself. Ask from a project above it.`,
  );
}

/** A quota may be lowered below what is in use or handed on. Nothing is stopped, and nothing more is admitted. */
export function decideUpdate(
  tree: Tree,
  request: Request<'project-update'>,
  { actor, nowMs }: Occasion,
): TreeEvent[] {
  requireAbove(request.id, actor);
  const account = visibleAccount(tree, request.id, actor);
  requireOpen(account);
  const before = account.record as ProjectRecord;
  const quota = { ...before.quota, ...limitsIn(request.quota) };
  let expiresAtMs =
    request.expiresInMs == null ? before.expiresAtMs : nowMs + Math.round(request.expiresInMs);
  let allow = request.allow ?? before.allow ?? null;
  requireReach(account.parent, request.allow ?? []);
  for (const lifted of request.lift ?? []) {
    if ({ ...request.quota, expiresInMs: request.expiresInMs, allow: request.allow }[lifted] != null)
      throw failure('invalid', `${lifted} is both set and lifted. Give one of the two.`);
    if (lifted === 'expiresInMs') expiresAtMs = null;
    else if (lifted === 'allow') allow = null;
    else delete quota[lifted];
  }
  for (const resource of RESOURCES) {
    const more = toUnits(quota[resource] ?? 0) - account.takes(resource);
    requireRoom(account.parent as Account, resource, more, 'hand on', actor);
  }
  return [{ type: 'project', record: { ...before, quota, expiresAtMs, allow } }];
}

/** The record that a deletion is about. Null if the actor can see none. */
export function doomedBy(
  tree: Tree,
  { id, uid }: Request<'project-delete'>,
  actor: string,
): ProjectRecord | null {
  requireAbove(id, actor);
  const record = tree.isWithin(id, actor) ? tree.get(id) : null;
  return uid == null || record?.uid === uid ? record : null;
}

export function decideClose(record: ProjectRecord | null): TreeEvent[] {
  return record && !record.closing ? [{ type: 'project', record: { ...record, closing: true } }] : [];
}
