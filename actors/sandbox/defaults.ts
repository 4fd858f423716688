// Turns what a caller gave into what a backend is asked for.
import assert from 'node:assert/strict';
import type { Source, Work } from '../ports/backend.js';
import { isBackground, isCapture, isScreen, type Action } from '../protocol/actions.js';
import type { Payload } from '../protocol/fields.js';
import { DEFAULTS, LIMITS } from '../protocol/limits.js';
import type { ResolvedImage, SandboxOptions, SandboxSpec } from '../protocol/options.js';

const NO_ENV = Object.freeze({});

export function specOf(options: SandboxOptions, image: ResolvedImage): SandboxSpec {
  return {
    backend: options.backend ?? DEFAULTS.backend,
    image,
    cpus: options.cpus ?? DEFAULTS.cpus,
    memoryMb: options.memoryMb ?? DEFAULTS.memoryMb,
    diskMb: options.diskMb ?? null,
    processesMax: options.processesMax ?? DEFAULTS.processesMax,
    env: options.env ?? NO_ENV,
    shellInit: options.shellInit ?? '',
    idleTimeoutMs: options.idleTimeoutMs ?? DEFAULTS.idleTimeoutMs,
    lifetimeMs: options.lifetimeMs ?? DEFAULTS.lifetimeMs,
    priority: options.priority ?? DEFAULTS.priority,
    pauseAfterMs: options.pauseAfterMs ?? null,
    pausedTimeoutMs: options.pausedTimeoutMs ?? DEFAULTS.pausedTimeoutMs,
    ...(options.network && { network: options.network }),
  };
}

type CommandAction = Extract<Action, { kind: 'exec' | 'shell' | 'spawn' | 'terminal' }>;

function commandWork(action: CommandAction, source: (payload: Payload) => Source): Work {
  const bounds = {
    timeoutMs: action.timeoutMs ?? (isBackground(action) ? null : DEFAULTS.timeoutMs),
    cpuTimeoutMs: action.cpuTimeoutMs ?? null,
    outputBytesMax: action.outputBytesMax ?? DEFAULTS.outputBytesMax,
  };
  if (action.kind === 'terminal') {
    const { command, cwd, env, user, columns, rows } = action;
    const place = { cwd: cwd ?? null, env: env ?? NO_ENV, user: user ?? null };
    return { kind: 'terminal', command: command ?? null, ...bounds, ...place, columns, rows };
  }
  const streams = {
    stdin: action.stdin ? source(action.stdin) : null,
    mergeStderr: action.mergeStderr ?? false,
  };
  if (action.kind === 'shell') return { kind: 'shell', command: action.command, ...bounds, ...streams };
  return {
    kind: 'exec',
    command: action.command,
    keepStdinOpen: action.kind === 'spawn' && action.keepStdinOpen === true,
    cwd: action.cwd ?? null,
    env: action.env ?? NO_ENV,
    user: action.user ?? null,
    ...bounds,
    ...streams,
  };
}

/** `roomBytes` is what is left of the sandbox's journal budget. */
export function workOf(action: Action, source: (payload: Payload) => Source, roomBytes: number): Work {
  assert(action.kind !== 'remember', 'a remember is finished when it is accepted');
  assert(!isCapture(action), 'the guest takes no part in a snapshot');
  assert(action.kind !== 'set-network', 'nor in the rules of its network');
  assert(!isScreen(action), 'nor in what is done to a screen');
  switch (action.kind) {
    case 'exec':
    case 'shell':
    case 'spawn':
    case 'terminal':
      return commandWork(action, source);
    case 'input':
      return { kind: 'input', step: action.step, data: source(action.data), end: action.end ?? false };
    case 'write': {
      const { path, data, mode, user } = action;
      return { kind: 'write', path, data: source(data), mode: mode ?? null, user: user ?? null };
    }
    case 'read':
      return {
        kind: 'read',
        path: action.path,
        bytesMax: Math.max(0, Math.min(LIMITS.fileBytes, roomBytes)),
      };
    case 'list':
      return { kind: 'list', path: action.path, entriesMax: LIMITS.listEntries };
    case 'signal':
    case 'kill-all':
    case 'remove':
      return action;
  }
}
