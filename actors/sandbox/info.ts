// The part of a sandbox's state that callers see. The index folds it too, without the rest.
import type { Created, SandboxEvent } from '../protocol/events.js';
import type { Labels } from '../protocol/fields.js';
import type { Deadline, SandboxInfo } from '../protocol/info.js';
import { DEFAULTS } from '../protocol/limits.js';
import type { DeadlineAction } from '../protocol/options.js';

const NO_ANNOTATIONS = Object.freeze({});

function deadlineFrom(nowMs: number, inMs?: number | null, action?: DeadlineAction | null): Deadline | null {
  return inMs == null ? null : { atMs: nowMs + inMs, inMs, action: action ?? 'stop' };
}

const afresh = ({ deadline }: SandboxInfo, nowMs: number): Deadline | null =>
  deadlineFrom(nowMs, deadline?.inMs, deadline?.action);

export function initialInfo(event: Created, atMs: number): SandboxInfo {
  return {
    name: event.name,
    id: event.id,
    attempt: event.attempt,
    status: 'creating',
    node: event.node,
    backend: event.spec.backend,
    accelerator: null,
    image: event.options.image ?? DEFAULTS.image,
    cpus: event.spec.cpus,
    memoryMb: event.spec.memoryMb,
    labels: event.labels,
    annotations: NO_ANNOTATIONS,
    parent: event.parent ?? null,
    origin: event.origin ?? null,
    deadline: deadlineFrom(atMs, event.options.deadlineMs, event.options.onDeadline),
    stepCount: 0,
    createdAtMs: atMs,
    endedAtMs: null,
    error: null,
  };
}

/** Spelt out, because replay does this for every step and a spread is several times slower. */
function withStepCount(info: SandboxInfo, stepCount: number): SandboxInfo {
  return {
    name: info.name,
    id: info.id,
    attempt: info.attempt,
    status: info.status,
    node: info.node,
    backend: info.backend,
    accelerator: info.accelerator,
    image: info.image,
    cpus: info.cpus,
    memoryMb: info.memoryMb,
    labels: info.labels,
    annotations: info.annotations,
    parent: info.parent,
    origin: info.origin,
    deadline: info.deadline,
    stepCount,
    createdAtMs: info.createdAtMs,
    endedAtMs: info.endedAtMs,
    error: info.error,
  };
}

export function evolveInfo(info: SandboxInfo, event: SandboxEvent, atMs: number): SandboxInfo {
  switch (event.type) {
    case 'paused':
      return { ...info, status: 'paused' };
    case 'woken':
      return { ...info, status: 'running', deadline: afresh(info, atMs) };
    case 'hold-lifted':
      return { ...info, deadline: afresh(info, atMs) };
    case 'deadline-set':
      return { ...info, deadline: deadlineFrom(atMs, event.inMs, event.action) };
    case 'ready':
      return {
        ...info,
        status: 'running',
        accelerator: event.accelerator ?? null,
        deadline: afresh(info, atMs),
      };
    case 'opened':
      return { ...info, labels: { ...info.labels, ...event.labels } };
    case 'step-accepted':
      return withStepCount(info, event.number);
    case 'annotated':
      return { ...info, annotations: { ...info.annotations, ...event.values } };
    case 'ended':
      return { ...info, status: event.reason, endedAtMs: atMs, error: event.error };
    default:
      return info;
  }
}

export function hasLabels(info: SandboxInfo, labels: Labels): boolean {
  for (const name in labels) if (info.labels[name] !== labels[name]) return false;
  return true;
}
