// The right that each operation needs. An operation without a line here does not compile.
import type { Operation } from './operations.js';

/** 'read': any credential. 'write': one that is not read-only. 'operator': no project's, as it affects them all. */
export type Right = 'read' | 'write' | 'operator';

export const RIGHTS: Readonly<Record<Operation, Right>> = {
  find: 'read',
  wait: 'read',
  output: 'read',
  'blob-get': 'read',
  history: 'read',
  list: 'read',
  rollouts: 'read',
  jobs: 'read',
  search: 'read',
  status: 'read',
  usage: 'read',
  'call-record': 'read',
  'call-list': 'read',
  'image-find': 'read',
  'image-list': 'read',
  'image-changes': 'read',
  processes: 'read',
  measure: 'read',
  'project-get': 'read',
  'project-list': 'read',
  'credential-list': 'read',
  'credential-self': 'read',
  // A read-only credential can revoke itself, and no other.
  'credential-revoke': 'read',

  open: 'write',
  step: 'write',
  terminal: 'write',
  'blob-put': 'write',
  stop: 'write',
  pause: 'write',
  wake: 'write',
  annotate: 'write',
  deadline: 'write',
  delete: 'write',
  fault: 'write',
  'stop-matching': 'write',
  'pause-matching': 'write',
  'wake-matching': 'write',
  call: 'write',
  'call-put': 'write',
  'call-get': 'write',
  'image-remove': 'write',
  'image-define': 'write',
  'image-restore': 'write',
  'image-recipe': 'write',
  'image-import': 'write',
  'image-prefetch': 'write',
  'port-open': 'write',
  'port-write': 'write',
  'port-read': 'write',
  'port-close': 'write',
  'project-create': 'write',
  'project-update': 'write',
  'project-delete': 'write',
  'credential-issue': 'write',

  drain: 'operator',
  'image-gc': 'operator',
};

export function rightNeeded(operation: Operation, request: object): Right {
  return operation === 'wait' && 'wake' in request && request.wake ? 'write' : RIGHTS[operation];
}
