import type { NodeReport } from '../protocol/info.js';
import type { BackendKind } from '../protocol/options.js';

/** 'busy' passes as soon as some sandboxes have started. */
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
  return report.starting + unreported >= report.startingMax ? 'busy' : null;
}
