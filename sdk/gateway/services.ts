// Every API that the gateway speaks, in the order in which they may claim a request.
import { controlPlane } from './e2b/control-plane.js';
import { envdCalls, envdPages } from './envd/index.js';
import type { Service } from './exchange.js';
import { portProxy } from './ports/index.js';
import { sandboxFusion } from './fusion/service.js';

export const SERVICES: readonly Service[] = [
  portProxy,
  envdCalls,
  envdPages,
  sandboxFusion,
  // Claims whatever is left.
  controlPlane,
];
