// Builds histories for tests that read as given, when, then.
import { specOf } from '../sandbox/defaults.js';
import { evolve } from '../sandbox/state.js';

const image = { layers: ['a'.repeat(64)], env: {}, user: 'root', workdir: '/' };

export const created = (more = {}) => ({
  type: 'created',
  name: 'run7/task42',
  id: 'box1',
  attempt: 1,
  node: 'node1',
  token: 'first',
  caller: 'worker',
  options: {},
  spec: specOf(more.options ?? {}, image),
  labels: {},
  secretNames: [],
  ...more,
});
export const ready = { type: 'ready', incarnation: 1 };
export const opened = (token) => ({ type: 'opened', token, caller: '', labels: {}, secretNames: [] });
export const exec = (command, more = {}) => ({ kind: 'exec', command, ...more });
export const accepted = (number, action = exec('true'), id = { position: number }) => ({
  type: 'step-accepted',
  number,
  position: null,
  key: null,
  caller: '',
  action,
  ...id,
});
export const finished = (number) => ({ type: 'step-finished', number, result: { kind: 'none' } });

/** Folds a history. An item is an event, an ending, or the time in ms of the items after it. */
export function given(...history) {
  let state = null;
  let atMs = 0;
  for (const item of history) {
    if (typeof item === 'number') atMs = item;
    else state = evolve(state, typeof item === 'function' ? item(state) : item, atMs);
  }
  return state;
}
