// Every API that the gateway speaks, in the order in which they may claim a request.
import { controlPlane } from './e2b/control-plane.js';
import type { Service } from './exchange.js';
import { sandboxFusion } from './fusion/service.js';

export const SERVICES: readonly Service[] = [
  sandboxFusion,
  // Claims whatever is left.
  controlPlane,
];
