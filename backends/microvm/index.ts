export { MicrovmBackend, type MicrovmOptions } from './backend.js';
export { diagnoseMachines } from './diagnose.js';
