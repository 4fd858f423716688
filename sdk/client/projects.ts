// `client.projects`: the client's own project, and those below it.
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Replies } from '../../actors/protocol/operations.js';
import { PROJECT_REQUESTS, RESOURCES, type ProjectInfo, type Quota } from '../../actors/protocol/projects.js';
import { abandonable } from './abort.js';
import { onlySignal, takeSignal, withOptions } from './arguments.js';
import type { Link } from './link.js';
import { Poll } from './poll.js';
import { allPages, askChecked } from './requests.js';
import type { WaitOptions } from './types.js';

export interface UpdateProjectOptions extends WaitOptions {
  /** A limit that is absent stays, and null lifts it. */
  readonly quota?: Quota | null;
  /** Replaces the most network that its sandboxes may have. Null lifts that. */
  readonly allow?: readonly string[] | null;
  /** It is deleted after this long. Null: never. */
  readonly expiresInMs?: number | null;
}

export interface CreateProjectOptions extends WaitOptions {
  /** Taken out of the parent's. Where it has no limit of its own, it shares the parent's. */
  readonly quota?: Quota | null;
  /** The most network that its sandboxes may have, as in `network.allow`. Default: what its parent may give. */
  readonly allow?: readonly string[] | null;
  /** It is deleted after this long. */
  readonly expiresInMs?: number | null;
  /** An id. Default: the client's project. */
  readonly parent?: string | null;
}

export interface ListProjectsOptions extends WaitOptions {
  /** An id. Default: the client's project. */
  readonly parent?: string | null;
  /** All below it, and not only its children. */
  readonly recursive?: boolean | null;
}

const updateArguments = PROJECT_REQUESTS['project-update'].omit({ lift: true });
const listOptions = PROJECT_REQUESTS['project-list'].pick({ parent: true, recursive: true });

export class Projects {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** Makes a sub-project, or gives the one of that name. A name is any text. */
  async create(name: string, options?: CreateProjectOptions): Promise<ProjectInfo> {
    const [signal, rest] = takeSignal(options, 'projects.create');
    return (await this.#ask('create', withOptions({ name }, rest, 'projects.create'), signal)).project;
  }

  /** Default: the client's project. */
  async get(id?: string | null, options?: WaitOptions): Promise<ProjectInfo> {
    return (await this.#ask('get', { id }, onlySignal(options, 'projects.get'))).project;
  }

  /** In the order of their ids. */
  async list(options?: ListProjectsOptions): Promise<ProjectInfo[]> {
    const [signal, rest] = takeSignal(options, 'projects.list');
    const query = check(listOptions, rest, 'options of projects.list');
    const pages = await allPages((after) => this.#ask('list', { ...query, after }, signal));
    return pages.flatMap(({ projects }) => projects);
  }

  /** Lowering a quota stops no sandbox. */
  async update(id: string, options: UpdateProjectOptions): Promise<ProjectInfo> {
    const [signal, rest] = takeSignal(options, 'projects.update');
    const given = check(
      updateArguments,
      withOptions({ id }, rest, 'projects.update'),
      'arguments of projects.update',
    );
    const lift = [
      ...RESOURCES.filter((resource) => given.quota?.[resource] === null),
      ...(given.expiresInMs === null ? ['expiresInMs'] : []),
      ...(given.allow === null ? ['allow'] : []),
    ];
    return (await this.#ask('update', { ...given, lift }, signal)).project;
  }

  /** Stops the sandboxes of a project and of all below it, and removes them all. Their trajectories stay. */
  async delete(id: string, options?: WaitOptions): Promise<{ deleted: boolean }> {
    const signal = onlySignal(options, 'projects.delete');
    const { clock, retryForMs } = this.#link;
    const untilMs = clock.monotonicMs() + retryForMs;
    const poll = new Poll(this.#link);
    let reply = await this.#ask('delete', { id }, signal);
    while (!reply.gone) {
      if (clock.monotonicMs() >= untilMs) {
        const message = `Project "${id}" is closed, and goes once every node has stopped its sandboxes. Check "rollbox status".`;
        throw failure('unavailable', message);
      }
      await abandonable(poll.again(), signal);
      reply = await this.#ask('delete', { id, uid: reply.uid }, signal);
    }
    return { deleted: reply.uid !== null };
  }

  #ask<V extends 'create' | 'get' | 'list' | 'update' | 'delete'>(
    verb: V,
    given: unknown,
    signal: AbortSignal | null,
  ): Promise<Replies[`project-${V}`]> {
    return askChecked(this.#link, `project-${verb}` as const, given, `projects.${verb}`, { signal });
  }
}
