// Finds this process's own cgroups, and reads the files in them.
import { readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

/** Under v2, one folder serves all. Under v1, some may share one. */
export const CONTROLLERS = ['pids', 'memory', 'cpu', 'cpuacct', 'freezer'] as const;
export type Controller = (typeof CONTROLLERS)[number];
export type Folders = Readonly<Record<Controller, string>>;

export interface Hierarchies {
  readonly version: 1 | 2;
  /** Where each hierarchy is mounted. */
  readonly tops: Folders;
  readonly own: Folders;
  /** Where v2 is mounted although the controllers are on v1. */
  readonly unusedV2: readonly string[];
}

export function eachController(folderOf: (controller: Controller) => string): Folders {
  return Object.fromEntries(CONTROLLERS.map((name) => [name, folderOf(name)])) as Record<Controller, string>;
}

export function distinct(folders: Folders): string[] {
  return [...new Set(CONTROLLERS.map((controller) => folders[controller]))];
}

function mountsOf(mountinfo: string): { root: string; top: string; type: string; options: string[] }[] {
  const unescape = (path = ''): string =>
    path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return mountinfo.split('\n').map((line) => {
    const [before = [], after = []] = line.split(' - ').map((half) => half.split(' '));
    const [type = '', , options = ''] = after;
    return { root: unescape(before[3]), top: unescape(before[4]), type, options: options.split(',') };
  });
}

/** Takes the text of /proc/self/mountinfo and of /proc/self/cgroup. */
export function parseHierarchies(mountinfo: string, membership: string): Hierarchies {
  const mounts = mountsOf(mountinfo);
  const paths = new Map<string, string>();
  for (const [, names = '', path = ''] of membership.matchAll(/^\d+:([^:]*):(.*)$/gm)) {
    for (const name of names.split(',')) paths.set(name, path);
  }
  const version = paths.has('memory') ? 1 : 2;
  const v2 = mounts.filter(({ type }) => type === 'cgroup2');

  function locate(controller: Controller): { top: string; own: string } {
    const path = paths.get(version === 1 ? controller : '');
    const v1 = mounts.filter(({ type, options }) => type === 'cgroup' && options.includes(controller));
    // Inside a container, a mount may show only a part of the hierarchy.
    const mount = (version === 1 ? v1 : v2).find(
      ({ root }) => path !== undefined && !relative(root, path).startsWith('..'),
    );
    if (mount && path) return { top: mount.top, own: join(mount.top, relative(mount.root, path)) };
    // Only pausing needs it. A folder without the freezer's files stands for its absence.
    if (controller === 'freezer') return locate('pids');
    throw new Error(
      `No cgroup hierarchy with the ${controller} controller is mounted, so sandboxes cannot be limited. ` +
        'Mount cgroups at /sys/fs/cgroup; in a container, run it privileged.',
    );
  }

  return {
    version,
    tops: eachController((controller) => locate(controller).top),
    own: eachController((controller) => locate(controller).own),
    unusedV2: version === 1 ? v2.map(({ top }) => top) : [],
  };
}

export function ownHierarchies(): Hierarchies {
  const read = (name: string): string => readFileSync(`/proc/self/${name}`, 'utf8');
  return parseHierarchies(read('mountinfo'), read('cgroup'));
}

/** `folder` and every cgroup above it, as far as `top`. */
export function lineage(folder: string, top: string): string[] {
  return folder.length > top.length ? [folder, ...lineage(dirname(folder), top)] : [top];
}

const patterns = new Map<string, RegExp>();

/** The number after `name` in a file of "name value" lines, or 0. */
export function counter(text: string, name: string): number {
  let pattern = patterns.get(name);
  if (!pattern) patterns.set(name, (pattern = new RegExp(`^${name}:? +(\\d+)`, 'm')));
  return Number(pattern.exec(text)?.[1] ?? 0);
}
