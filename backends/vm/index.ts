export { installGuest } from './agent.js';
export { VmBackend } from './backend.js';
