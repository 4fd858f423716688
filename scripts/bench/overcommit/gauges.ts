// What the kernel says of the machine and its processes.
import { readFileSync, statfsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createHost } from '../../../backends/host/measure.js';

/** The unit of CPU time in /proc, on every architecture that Debian runs on. */
const TICK_MS = 10;
const STEADY_MB = 8;
const STEADY_ROUNDS_MAX = 15;

function fieldMb(path: string, name: string): number {
  return Number(new RegExp(`^${name}:\\s+(\\d+) kB`, 'm').exec(readFileSync(path, 'utf8'))?.[1]) / 1024;
}

export function residentMb(pid: number): number {
  return fieldMb(`/proc/${pid}/status`, 'VmRSS');
}

/** Free pages on each core's own list, which MemAvailable leaves out. After much freeing they are hundreds of MiB. */
function freeOnCoresMb(): number {
  const counts = readFileSync('/proc/zoneinfo', 'utf8').match(/(?<=^ +count: +)\d+/gm) ?? [];
  const pageMb = fieldMb('/proc/self/smaps', 'KernelPageSize');
  return pageMb * counts.reduce((sum, count) => sum + Number(count), 0);
}

/** The host's available memory, as if this process used none. It first waits for the kernel to finish freeing. */
export async function steadyAvailableMb(): Promise<number> {
  const read = (): number =>
    fieldMb('/proc/meminfo', 'MemAvailable') + freeOnCoresMb() + fieldMb('/proc/self/status', 'RssAnon');
  for (let round = 1; ; round++) {
    const beforeMb = read();
    await sleep(500);
    if (Math.abs(read() - beforeMb) < STEADY_MB || round === STEADY_ROUNDS_MAX) return read();
  }
}

/** Of all the process's threads. */
export function cpuMs(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  const [user, system] = stat
    .slice(stat.lastIndexOf(')') + 2)
    .split(' ')
    .slice(11, 13);
  return (Number(user) + Number(system)) * TICK_MS;
}

/** Ticks of all cores since the machine booted. */
export function coreTicks(): { idle: number; all: number } {
  const ticks = readFileSync('/proc/stat', 'utf8').split(/\s+/, 9).slice(1).map(Number);
  return { idle: (ticks[3] ?? 0) + (ticks[4] ?? 0), all: ticks.reduce((sum, count) => sum + count, 0) };
}

/** A part must not put the whole machine under pressure, nor fill its disk with swap. */
export function requireRoom(
  folder: string,
  { memoryMb, diskMb = 0 }: { memoryMb: number; diskMb?: number },
): void {
  const { bavail, bsize } = statfsSync(folder);
  for (const [what, neededMb, freeMb] of [
    ['memory', memoryMb, createHost().measure().memoryAvailableMb],
    [`disk in ${folder}`, diskMb, Math.floor((bavail * bsize) / 2 ** 20)],
  ] as const) {
    if (neededMb > freeMb)
      throw new Error(
        `It needs ${neededMb} MiB of ${what}, and ${freeMb} are free. --help shows smaller sizes.`,
      );
  }
}
