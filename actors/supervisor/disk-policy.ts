// What to do about a shortage of disk, and whom to blame for it. Pure, over measured use.
import type { DiskMeasure, DiskUse } from '../ports/backend.js';
import type { NodeSettings } from '../settings.js';
import type { SandboxState } from '../sandbox/state.js';

/** Sandboxes are measured, and those that fill the disk are stopped, below this many headrooms. */
const STOP_BELOW = 2;
/** Eviction begins below this share of the headroom. */
const EVICT_BELOW = 1 / 4;
/** A sandbox that wrote nothing from this long before the shortage on has not caused it. */
const LATELY_MS = 10_000;
/** Less than this is not worth a rollout. */
const WORTHWHILE_MB = 1;

export interface Disk extends Omit<DiskMeasure, 'exhaustions'> {
  readonly headroomMb: number;
  /** What a sandbox without `diskMb` may hold and never be blamed. */
  readonly allowanceMb: number;
}

export interface Shortage {
  readonly forMs: number;
  /** Of the sandboxes that are being removed already. */
  readonly leaving: readonly DiskUse[];
}

export interface Occupant {
  readonly state: SandboxState;
  readonly use: DiskUse;
}

export interface DiskDecision<T extends Occupant = Occupant> {
  readonly occupant: T;
  /** 'stop' blames the workload, and 'evict' the platform. */
  readonly action: 'stop' | 'evict';
  readonly reason: string;
}

export function withThresholds(
  measure: Omit<DiskMeasure, 'exhaustions'>,
  settings: Partial<Pick<NodeSettings, 'diskHeadroomMb' | 'diskAllowanceMb'>>,
): Disk {
  return {
    ...measure,
    headroomMb: settings.diskHeadroomMb ?? Math.min(1024, Math.round(measure.totalMb / 8)),
    allowanceMb: settings.diskAllowanceMb ?? Math.min(10_240, Math.round(measure.totalMb / 4)),
  };
}

/** One of the two things that a disk runs out of. Inodes count as the same share of the disk's MiB. */
interface Resource {
  readonly freeMb: number;
  usedMb(use: DiskUse): number;
  readonly describeFree: string;
  describeUse(use: DiskUse): string;
}

function resourcesOf(disk: Disk): Resource[] {
  const bytes: Resource = {
    freeMb: disk.freeMb,
    usedMb: (use) => use.sizeMb,
    describeFree: `the node had ${disk.freeMb} MiB of disk free, for a headroom of ${disk.headroomMb}`,
    describeUse: (use) => `${Math.round(use.sizeMb)} MiB, where ${disk.allowanceMb} are allowed`,
  };
  if (disk.inodesTotal === 0) return [bytes];
  const eachMb = disk.totalMb / disk.inodesTotal;
  const inodes: Resource = {
    freeMb: disk.inodesFree * eachMb,
    usedMb: (use) => use.inodes * eachMb,
    describeFree: `the node's disk had ${disk.inodesFree} of its ${disk.inodesTotal} inodes free`,
    describeUse: (use) => `${use.inodes} files, where ${Math.round(disk.allowanceMb / eachMb)} are allowed`,
  };
  return [bytes, inodes];
}

/** What is free of the scarcer resource. */
export function roomMb({ freeMb, totalMb, inodesFree, inodesTotal }: Disk): number {
  return inodesTotal > 0 ? Math.min(freeMb, Math.floor((inodesFree / inodesTotal) * totalMb)) : freeMb;
}

/** How much more can be written before sandboxes have to be measured. Negative in a shortage. */
export function marginMb(disk: Disk): number {
  return roomMb(disk) - STOP_BELOW * disk.headroomMb;
}

function planFor<T extends Occupant>(
  resource: Resource,
  disk: Disk,
  shortage: Shortage,
  occupants: readonly T[],
): DiskDecision<T>[] {
  const sizeMb = ({ use }: T): number => resource.usedMb(use);
  const largest = occupants.toSorted(
    (left, right) => sizeMb(right) - sizeMb(left) || (left.state.info.id < right.state.info.id ? -1 : 1),
  );
  let freeMb = shortage.leaving.reduce((sum, use) => sum + resource.usedMb(use), resource.freeMb);
  const decisions: DiskDecision<T>[] = [];

  const isFilling = (occupant: T): boolean =>
    !occupant.state.spec.diskMb &&
    sizeMb(occupant) > disk.allowanceMb &&
    occupant.use.quietMs <= shortage.forMs + LATELY_MS;
  for (const occupant of largest.filter(isFilling)) {
    if (freeMb >= STOP_BELOW * disk.headroomMb) break;
    const reason = `it held ${resource.describeUse(occupant.use)}, and ${resource.describeFree}`;
    decisions.push({ occupant, action: 'stop', reason });
    freeMb += sizeMb(occupant);
  }
  if (decisions.length > 0) return decisions;

  const worthwhile = largest.filter((occupant) => sizeMb(occupant) >= WORTHWHILE_MB);
  const rank = ({ state }: T): number => (state.spec.priority === 'best-effort' ? 0 : 1);
  const floorMb = EVICT_BELOW * disk.headroomMb;
  for (const occupant of worthwhile.toSorted((left, right) => rank(left) - rank(right))) {
    if (freeMb >= floorMb) break;
    decisions.push({ occupant, action: 'evict', reason: resource.describeFree });
    freeMb += sizeMb(occupant);
  }
  // If all of them together would not make the room, the shortage is not theirs to relieve.
  return freeMb >= floorMb ? decisions : [];
}

/** One round's decisions. A 'stop' holds for any part of the node's sandboxes; an 'evict' needs them all. */
export function planDisk<T extends Occupant>(
  disk: Disk,
  shortage: Shortage,
  occupants: readonly T[],
): DiskDecision<T>[] {
  const plans = resourcesOf(disk).map((resource) => planFor(resource, disk, shortage, occupants));
  return plans.find(([first]) => first?.action === 'stop') ?? plans.find((plan) => plan.length > 0) ?? [];
}
