// What the `rollbox project` commands do.
import { failure } from '../../../actors/protocol/errors.js';
import { RESOURCES, type ProjectInfo, type Resource } from '../../../actors/protocol/projects.js';
import type { UpdateProjectOptions } from '../../../sdk/index.js';
import { withCluster, withWorker } from '../connection.js';
import { print, printJson, safe, table } from '../print.js';
import { showDuration, showMemory } from '../values.js';
import { NONE } from './group.js';

interface Flags {
  readonly json?: boolean;
}
type Limit = number | typeof NONE | undefined;
type LimitFlags = Flags & { readonly allow?: string } & Readonly<
    Record<Exclude<Resource, 'memoryMb'> | 'memory' | 'expiresIn', Limit>
  >;

const TITLES: Record<Resource, string> = {
  sandboxes: 'SANDBOXES',
  cpus: 'CPUS',
  memoryMb: 'MEMORY',
  creationsPerSecond: 'CREATIONS/S',
  subProjects: 'SUB-PROJECTS',
};

function optionsOf(flags: LimitFlags): UpdateProjectOptions {
  const value = (limit: Limit): number | null | undefined => (limit === NONE ? null : limit);
  const quota = RESOURCES.map((resource) => [
    resource,
    value(flags[resource === 'memoryMb' ? 'memory' : resource]),
  ]);
  const allow = flags.allow === 'any' ? null : flags.allow?.split(/[,\s]/).filter(Boolean);
  return { quota: Object.fromEntries(quota), allow, expiresInMs: value(flags.expiresIn) };
}

function amount(resource: Resource, value: number | null): string {
  if (value === null) return '-';
  return resource === 'memoryMb' ? showMemory(value) : String(value);
}

function usedOf({ used }: ProjectInfo, resource: Resource): string {
  return resource === 'creationsPerSecond' ? '-' : amount(resource, used[resource]);
}

function useAgainstQuota(project: ProjectInfo, resource: Resource): string {
  const limit = project.quota[resource];
  if (resource === 'creationsPerSecond') return amount(resource, limit);
  return usedOf(project, resource) + (limit === null ? '' : `/${amount(resource, limit)}`);
}

function fateOf({ closing, expiresAtMs }: ProjectInfo): string {
  if (closing) return 'now';
  return expiresAtMs === null ? '-' : `in ${showDuration(expiresAtMs - Date.now())}`;
}

function describe(project: ProjectInfo, { json }: Flags): void {
  if (json) return printJson(project);
  const { id, name, parent, quota, available } = project;
  const fate = fateOf(project);
  print(
    `Project ${id}${name === id ? '' : `, named "${safe(name)}"`}${parent ? `, below ${parent}` : ', the root'}.` +
      (fate === '-' ? '' : ` It is deleted ${fate}.`),
  );
  if (project.allow) print(`Its sandboxes may be allowed: ${project.allow.join(', ') || 'no network'}.`);
  const rows = RESOURCES.map((resource) => [
    TITLES[resource].toLowerCase(),
    amount(resource, quota[resource]),
    usedOf(project, resource),
    amount(resource, available[resource]),
  ]);
  print(table(['', 'QUOTA', 'USED', 'AVAILABLE'], rows));
}

export async function create(name: string, flags: LimitFlags & { readonly parent?: string }): Promise<void> {
  const options = { ...optionsOf(flags), parent: flags.parent };
  describe(await withWorker(({ projects }) => projects.create(name, options)), flags);
}

export async function show(id: string | undefined, flags: Flags): Promise<void> {
  describe(await withCluster(({ projects }) => projects.get(id)), flags);
}

export async function update(id: string, flags: LimitFlags): Promise<void> {
  if (Object.keys(flags).every((flag) => flag === 'json'))
    throw failure('invalid', 'Give something to change, as in --sandboxes 100 or --memory none.');
  describe(await withCluster(({ projects }) => projects.update(id, optionsOf(flags))), flags);
}

export async function list(id: string | undefined, { json }: Flags): Promise<void> {
  const [top, below] = await withCluster(({ projects }) =>
    Promise.all([projects.get(id), projects.list({ parent: id, recursive: true })]),
  );
  if (json) return printJson([top, ...below]);
  const children = new Map<string | null, ProjectInfo[]>();
  for (const project of below)
    if (!children.get(project.parent)?.push(project)) children.set(project.parent, [project]);
  const rowsOf = (project: ProjectInfo, indent: string): string[][] => [
    [
      indent + project.name,
      project.id,
      ...RESOURCES.map((resource) => useAgainstQuota(project, resource)),
      fateOf(project),
    ],
    ...(children.get(project.id) ?? []).flatMap((child) => rowsOf(child, `${indent}  `)),
  ];
  print(table(['NAME', 'ID', ...RESOURCES.map((resource) => TITLES[resource]), 'DELETED'], rowsOf(top, '')));
}

export async function remove(id: string, { json }: Flags): Promise<void> {
  const { deleted } = await withCluster(({ projects }) => projects.delete(id));
  if (!deleted)
    throw failure('not-found', `There is no project "${id}" here. "rollbox project ls" lists the ids.`);
  if (json) printJson({ id, deleted });
  else print(`Deleted ${id} and all below it. Their trajectories are kept.`);
}
