export { installGuest } from './agent.js';
export { VmBackend, type VmOptions } from './backend.js';
