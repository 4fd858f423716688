import type { NodeReport } from '../protocol/info.js';
import type { BackendKind } from '../protocol/options.js';

export function defaultHeadroomMb(memoryTotalMb: number): number {
  return Math.max(256, Math.round(memoryTotalMb / 16));
}

/** 'busy' passes as soon as some sandboxes have started, or have turned out small. */
export type Obstacle = 'closed' | 'no-backend' | 'full' | 'busy';

/**
 * Why a node takes no further sandbox, or null. The supervisor asks it of its own numbers, and placement of a
 * heartbeat, with `unreported` for the creations that it has sent there since.
 */
export function obstacleTo(report: NodeReport, backend: BackendKind, unreported = 0): Obstacle | null {
  if (!report.backends.includes(backend)) return 'no-backend';
  if (report.state !== 'serving') return 'closed';
  if (report.sandboxes + unreported >= report.sandboxesMax) return 'full';
  if (report.memoryAvailableMb < report.memoryHeadroomMb) return 'full';
  if ((report.diskFreeMb ?? Infinity) < (report.diskHeadroomMb ?? 0)) return 'full';
  if (report.memoryAskedMb >= (report.memoryAskedMaxMb ?? Infinity)) return 'full';
  if (report.cpusAsked >= (report.cpusAskedMax ?? Infinity)) return 'full';
  const promisedMb = (report.growing + unreported) * report.growthMb;
  if (report.memoryAvailableMb - promisedMb < report.memoryHeadroomMb) return 'busy';
  return report.starting + unreported >= report.startingMax ? 'busy' : null;
}
