// What a node holds at one moment.
import { execFile } from 'node:child_process';
import { readFileSync, readdirSync } from 'node:fs';
import { leftovers } from '../../../backends/container/index.js';
import { isErrno } from '../../../backends/host/tools.js';
import { serverPid } from '../../../journal/server/index.js';
import { homePaths } from '../../node/home-files.js';
import { daemonPid } from '../../node/lock.js';
import { residentMb } from '../overcommit/gauges.js';

export interface Holdings {
  readonly daemonMb: number;
  readonly natsMb: number;
  readonly othersMb: number;
  readonly processes: number;
  readonly descriptors: number;
  readonly mounts: number;
  readonly loops: number;
  readonly cgroups: number;
  readonly diskMb: number;
}

/** A process may end while it is looked at. */
function ofProcess<T>(read: () => T, ended: T): T {
  try {
    return read();
  } catch (error) {
    if (isErrno(error, 'ENOENT', 'ESRCH', 'EINVAL')) return ended;
    throw error;
  }
}

function linesOf(path: string, separator: string): string[] {
  return ofProcess(() => readFileSync(path, 'utf8').split(separator).filter(Boolean), []);
}

/** `du` fails over a file that goes meanwhile, and still gives the sum of the rest. */
function diskMb(folder: string): Promise<number> {
  return new Promise((resolve, reject) => {
    execFile('du', ['-skx', folder], (error, stdout, stderr) => {
      if (error && !stdout) reject(new Error(`du failed: ${stderr}`));
      else resolve(parseInt(stdout) / 1024);
    });
  });
}

/** `folder` holds the home and the store. */
export async function holdingsOf(home: string, folder: string): Promise<Holdings> {
  const [daemon, server] = [daemonPid(home), serverPid(homePaths(home).server)];
  if (!daemon || !server) throw new Error('The node has died.');
  const held = await leftovers(home);
  const named = (kind: string): string[] => held.filter((line) => line.startsWith(`${kind} `));
  const inCgroups = named('process').map((line) => line.split(' ')[1]);
  const children = linesOf(`/proc/${daemon}/task/${daemon}/children`, ' ');
  const pids = [...new Set([daemon, server, ...inCgroups, ...children].map(Number))];
  const sum = (of: (pid: number) => number): number =>
    pids.reduce((total, pid) => total + (ofProcess(() => of(pid), 0) || 0), 0);
  // A mount's number is its own across all namespaces. The daemon's namespace is the host's, which others change.
  const mountsOf = (pid: number): string[] => linesOf(`/proc/${pid}/mountinfo`, '\n');
  const hosts = new Set(mountsOf(daemon).filter((line) => !line.includes(folder)));
  return {
    daemonMb: residentMb(daemon),
    natsMb: residentMb(server),
    othersMb: sum((pid) => (pid === daemon || pid === server ? 0 : residentMb(pid))),
    processes: pids.length,
    descriptors: sum((pid) => readdirSync(`/proc/${pid}/fd`).length),
    mounts: new Set(pids.flatMap(mountsOf).filter((line) => !hosts.has(line))).size,
    loops: named('loop').length,
    cgroups: named('cgroup').length,
    diskMb: await diskMb(folder),
  };
}
