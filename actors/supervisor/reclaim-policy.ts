// What to do about a shortage of memory. Pure, so a restarted supervisor decides as the old one would have.
import type { Use } from '../protocol/info.js';
import { isBusy, type SandboxState } from '../sandbox/state.js';

/** Reclaiming begins below this many headrooms, and aims for one more. */
const RECLAIM_BELOW = 2;
/** Eviction begins below this share of the headroom. */
const EVICT_BELOW = 1 / 4;
/** Less than this is not worth an event. */
const WORTHWHILE_MB = 4;
/** A background job brings its pages back, and taking them again at once would only thrash. */
const RECLAIM_AGAIN_MS = 10_000;
/** A step that has run this long may never end, so held steps stop waiting for it. */
const PATIENCE_MS = 10_000;
const RECLAIMS_MAX = 64;

export interface Memory {
  readonly memoryAvailableMb: number;
  readonly memoryHeadroomMb: number;
  readonly swapFreeMb: number;
  /** What a step is expected to add, beside what its sandbox reads back from swap. */
  readonly growthMbMin: number;
  /** Still held by sandboxes whose eviction is under way. */
  readonly leavingMb?: number;
}

export interface Tenant {
  readonly state: SandboxState;
  readonly use: Use;
}

export interface Decision<T extends Tenant = Tenant> {
  readonly tenant: T;
  readonly action: 'cache' | 'memory' | 'lift' | 'evict';
  readonly reason: string;
}

export function isUnderPressure(memory: Pick<Memory, 'memoryAvailableMb' | 'memoryHeadroomMb'>): boolean {
  return memory.memoryAvailableMb < RECLAIM_BELOW * memory.memoryHeadroomMb;
}

function describeShortage(memory: Pick<Memory, 'memoryAvailableMb' | 'memoryHeadroomMb'>): string {
  return `the node had ${memory.memoryAvailableMb} MiB available, for a headroom of ${memory.memoryHeadroomMb}`;
}

/**
 * Why a new step of this sandbox should wait for `lift`, or null. After a page-out memory looks free, and a burst of
 * steps that all read theirs back at once would thrash. So unless all that is in swap fits, those take turns.
 */
export function reasonToHold(
  memory: Omit<Memory, 'growthMbMin'> & { readonly swapTotalMb: number },
  { phase, rest }: SandboxState,
): string | null {
  const roomMb = memory.memoryAvailableMb - memory.memoryHeadroomMb;
  if (roomMb < 0) return describeShortage(memory);
  const swappedMb = memory.swapTotalMb - memory.swapFreeMb;
  if ((phase !== 'paused' && !rest.reclaimed) || swappedMb <= roomMb) return null;
  return `${describeShortage(memory)}, and ${swappedMb} MiB in swap to read back`;
}

export const isWorking = ({ state }: Tenant): boolean =>
  state.phase === 'running' && !state.rest.hold && isBusy(state);
const isHeld = ({ state }: Tenant): boolean => state.phase === 'running' && state.rest.hold !== null;
const rank = ({ state }: Tenant): number => (state.spec.priority === 'best-effort' ? 0 : 1);

/** Sorts by each measure in turn, and last by id, so that the order of the input never matters. */
function sorted<T extends Tenant>(tenants: readonly T[], ...measures: ((tenant: T) => number)[]): T[] {
  return tenants.toSorted((left, right) => {
    for (const measure of measures)
      if (measure(left) !== measure(right)) return measure(left) - measure(right);
    return left.state.info.id < right.state.info.id ? -1 : 1;
  });
}

/** Caches first, then pages, each from the longest idle on. */
function reclaim<T extends Tenant>(memory: Memory, tenants: readonly T[], nowMs: number): Decision<T>[] {
  const resting = tenants.filter((tenant) => tenant.state.phase === 'running' && !isWorking(tenant));
  const idle = sorted(resting, ({ state }) => state.activeAtMs);
  const lately = ({ state }: Tenant): string | null =>
    state.rest.reclaimed && nowMs - state.rest.reclaimed.atMs < RECLAIM_AGAIN_MS
      ? state.rest.reclaimed.what
      : null;
  const reason = describeShortage(memory);
  const decisions = new Map<T, Decision<T>>();
  let wantedMb = (RECLAIM_BELOW + 1) * memory.memoryHeadroomMb - memory.memoryAvailableMb;
  for (const tenant of idle) {
    if (wantedMb <= 0 || decisions.size >= RECLAIMS_MAX) break;
    if (tenant.use.cacheMb < WORTHWHILE_MB || lately(tenant)) continue;
    decisions.set(tenant, { tenant, action: 'cache', reason });
    wantedMb -= tenant.use.cacheMb;
  }
  let swapMb = memory.swapFreeMb;
  for (const tenant of idle) {
    if (wantedMb <= 0 || swapMb < WORTHWHILE_MB || decisions.size >= RECLAIMS_MAX) break;
    if (tenant.use.memoryMb < WORTHWHILE_MB || lately(tenant) === 'memory') continue;
    decisions.set(tenant, { tenant, action: 'memory', reason });
    wantedMb -= tenant.use.memoryMb;
    swapMb -= tenant.use.memoryMb;
  }
  return [...decisions.values()];
}

/** Lets held steps go, in order, as far as there is room for them. One always goes if nothing else is moving. */
function lift<T extends Tenant>(memory: Memory, tenants: readonly T[], nowMs: number): Decision<T>[] {
  const moving = tenants.filter(
    (tenant) => isWorking(tenant) && nowMs - tenant.state.busySinceMs < PATIENCE_MS,
  );
  const needMb = ({ use }: Tenant): number => use.swapMb + memory.growthMbMin;
  let roomMb = memory.memoryAvailableMb - memory.memoryHeadroomMb;
  for (const tenant of moving) roomMb -= tenant.use.swapMb;
  const held = sorted(
    tenants.filter(isHeld),
    (tenant) => -rank(tenant),
    ({ state }) => state.rest.hold?.atMs ?? 0,
  );
  const decisions: Decision<T>[] = [];
  for (const tenant of held) {
    roomMb -= needMb(tenant);
    if (roomMb < 0 && moving.length + decisions.length > 0) break;
    const reason = roomMb < 0 ? 'no other step was making room' : 'the node had room again';
    decisions.push({ tenant, action: 'lift', reason });
  }
  return decisions;
}

/** The largest of the lowest class. Nobody, if that would not help: then the shortage is not the sandboxes' doing. */
function evict<T extends Tenant>(memory: Memory, tenants: readonly T[]): Decision<T>[] {
  const large = tenants.filter(({ use }) => use.memoryMb >= WORTHWHILE_MB);
  const [tenant] = sorted(large, rank, ({ use }) => -use.memoryMb);
  const reason = `${describeShortage(memory)}, and nothing more could be reclaimed or paged out`;
  return tenant ? [{ tenant, action: 'evict', reason }] : [];
}

/** One round's decisions. The next round measures again. */
export function planReclaim<T extends Tenant>(
  memory: Memory,
  tenants: readonly T[],
  nowMs: number,
): Decision<T>[] {
  const reclaims = isUnderPressure(memory) ? reclaim(memory, tenants, nowMs) : [];
  const { memoryAvailableMb, memoryHeadroomMb, swapFreeMb, leavingMb = 0 } = memory;
  const desperate =
    memoryAvailableMb + leavingMb < EVICT_BELOW * memoryHeadroomMb && swapFreeMb < memoryHeadroomMb;
  const evictions = desperate && reclaims.length === 0 ? evict(memory, tenants) : [];
  if (evictions.length > 0) return evictions;
  const lifts = lift(memory, tenants, nowMs);
  const lifted = new Set(lifts.map(({ tenant }) => tenant));
  return [...reclaims.filter(({ tenant }) => !lifted.has(tenant)), ...lifts];
}
