// Counts how often a v1 memory cgroup ran out of memory at its own limit.
//
// No file says so: `failcnt` also grows when dropping some cache was enough. But the kernel signals an eventfd
// whenever a cgroup or one above it runs out. The guest holds two and never reads them, one on its workload and one on
// the parent of all workloads, so their counts outlive the daemon. The difference is the sandbox's own.
import { readKernelFile } from './memory-use.js';

/** The guest's descriptors. The kernel signals parents first, so reading in this order never counts too many. */
export const OOM_EVENT_FDS = { own: 4, above: 5 } as const;

/** 0 if the guest is gone. */
export function ownOoms(guestCgroup: string): number {
  // A child that has yet to join the workload may be listed too. It has the same descriptors, or neither.
  for (const pid of readKernelFile(guestCgroup, 'cgroup.procs').match(/[1-9]\d*/g) ?? []) {
    const [own = NaN, above = NaN] = [OOM_EVENT_FDS.own, OOM_EVENT_FDS.above].map((fd) =>
      parseInt(
        /^eventfd-count: *(\w+)/m.exec(readKernelFile(`/proc/${pid}/fdinfo`, String(fd)))?.[1] ?? '',
        16,
      ),
    );
    if (!Number.isNaN(own - above)) return Math.max(0, own - above);
  }
  return 0;
}
