// The requests about projects. Any node answers them.
import {
  decideClose,
  decideCreate,
  decideUpdate,
  doomedBy,
  infoOf,
  visibleAccount,
} from '../projects/decide.js';
import type { Draft } from '../projects/journal.js';
import type { Account } from '../projects/tree.js';
import { LIMITS } from '../protocol/limits.js';
import { isDerivedId, projectIdOf, type PROJECT_REQUESTS, type ProjectInfo } from '../protocol/projects.js';
import { within } from '../runtime/patience.js';
import { LINGER_MS, type Handler, type Parts } from './parts.js';

async function commit<T>({ directory, supervisor }: Parts, decide: (draft: Draft) => T): Promise<T> {
  await directory.ruleOutStaleReads();
  return supervisor.projects.commit(decide);
}

/** Nodes believe for a moment that a project has no quota, so they are told when it gets its first. */
async function announce({ steward, supervisor }: Parts, project: ProjectInfo): Promise<ProjectInfo> {
  await steward.askAll();
  await supervisor.projects.refresh();
  const account = supervisor.projects.tree.account(project.id);
  return account ? infoOf(account) : project;
}

const create: Handler<'project-create'> = async (parts, actor, request) => {
  const { clock, random, gauge } = parts.context;
  const id = projectIdOf(request.parent ?? actor, request.name);
  const project = await commit(parts, (draft) => {
    if (!draft.tree.get(id)) gauge.requireRoomFor('sandboxes');
    draft.record(
      decideCreate(draft.tree, request, { actor, nowMs: Math.round(clock.nowMs()), uid: random.id() }),
    );
    return infoOf(visibleAccount(draft.tree, id, actor));
  });
  // A node that meets a derived id which it does not know reads the journal by itself.
  return {
    project: isDerivedId(id) || project.used.sandboxes === null ? project : await announce(parts, project),
  };
};

const update: Handler<'project-update'> = async (parts, actor, request) => {
  const { clock } = parts.context;
  const { project, first } = await commit(parts, (draft) => {
    const events = decideUpdate(draft.tree, request, { actor, nowMs: Math.round(clock.nowMs()) });
    const account = visibleAccount(draft.tree, request.id, actor);
    const wasMetered = account.metered;
    draft.record(events);
    return { project: infoOf(account), first: account.metered && !wasMetered };
  });
  return { project: first ? await announce(parts, project) : project };
};

const remove: Handler<'project-delete'> = async (parts, actor, request) => {
  const record = await commit(parts, (draft) => {
    const doomed = doomedBy(draft.tree, request, actor);
    draft.record(decideClose(doomed));
    return doomed;
  });
  if (!record) return { uid: request.uid ?? null, gone: true };
  await within(parts.context.clock, LINGER_MS, parts.steward.sweep());
  return { uid: record.uid, gone: parts.supervisor.projects.tree.get(record.id)?.uid !== record.uid };
};

const list: Handler<'project-list'> = (parts, actor, request) =>
  commit(parts, ({ tree }) => {
    const parent = visibleAccount(tree, request.parent ?? actor, actor);
    const below: Account[] = request.recursive ? parent.descendants : [...parent.children];
    const rest = below.filter(({ id }) => id > (request.after ?? '')).sort((a, b) => (a.id < b.id ? -1 : 1));
    const page = rest.slice(0, request.limit ?? LIMITS.pageRows);
    return { projects: page.map(infoOf), next: page.length < rest.length ? (page.at(-1)?.id ?? null) : null };
  });

export const PROJECT_HANDLERS: { readonly [O in keyof typeof PROJECT_REQUESTS]: Handler<O> } = {
  'project-create': create,
  'project-get': (parts, actor, { id }) =>
    commit(parts, ({ tree }) => ({ project: infoOf(visibleAccount(tree, id ?? actor, actor)) })),
  'project-list': list,
  'project-update': update,
  'project-delete': remove,
};
