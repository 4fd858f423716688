export { leftovers, removeEverything } from './cleanup.js';
export { type Finding, diagnose } from './diagnose.js';
export { type ContainerOptions, openContainerBackend } from './open.js';
