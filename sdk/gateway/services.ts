// Every API that the gateway speaks, in the order in which they may claim a request.
import { controlPlane } from './e2b/control-plane.js';
import type { Service } from './exchange.js';

export const SERVICES: readonly Service[] = [
  // Claims whatever is left.
  controlPlane,
];
