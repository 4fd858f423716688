import assert from 'node:assert/strict';
import { inputOf, isBackground, isCapture } from '../protocol/actions.js';
import type { Captured, Created, SandboxEvent, StepAccepted } from '../protocol/events.js';
import type { Payload } from '../protocol/fields.js';
import type { SandboxInfo } from '../protocol/info.js';
import type { SandboxOptions, SandboxSpec } from '../protocol/options.js';
import type { StepResult } from '../protocol/results.js';
import { evolveInfo, initialInfo } from './info.js';
import { nextPhase, type Phase } from './machine.js';
import { evolveRefused, rulesOf, type RefusedSoFar } from './network.js';
import { evolveRest, UNDISTURBED, type Rest } from './rest.js';

/** The latest attempt under one name. Where each step's events are is in a StepTable beside it. */
export interface SandboxState {
  readonly phase: Phase;
  readonly info: SandboxInfo;
  readonly options: SandboxOptions;
  readonly spec: SandboxSpec;
  /** 0 until the guest has been ready. */
  readonly incarnation: number;
  readonly creatorToken: string;
  readonly token: string;
  /** Tokens that lost this name, in earlier attempts too. */
  readonly replacedTokens: readonly string[];
  /** Steps up to this number were accepted before the present token. */
  readonly stepsBeforeToken: number;
  /** How many unkeyed steps were accepted. */
  readonly positions: number;
  /** Accepted and not finished, in order. The guest owes each of them an end. */
  readonly open: readonly StepAccepted[];
  /** Of the open steps. */
  readonly captures: readonly Captured[];
  /** Those that callers have asked for. */
  readonly ports: readonly number[];
  readonly activeAtMs: number;
  /** When it last went from resting to running a step. */
  readonly busySinceMs: number;
  /** What its steps hold, in blobs and inline. */
  readonly storedBytes: number;
  readonly rest: Rest;
  readonly refused: RefusedSoFar | null;
}

const NONE: readonly never[] = [];
/** Charged for each event, beside its payloads. */
const EVENT_BYTES = 256;

function begin(before: SandboxState | null, event: Created, atMs: number): SandboxState {
  assert(!before || before.phase === 'ended', 'an attempt began before the last one ended');
  const tokens = before && event.attempt > 1 ? [...before.replacedTokens, before.token] : NONE;
  return {
    phase: 'creating',
    info: initialInfo(event, atMs),
    options: event.options,
    spec: event.spec,
    incarnation: 0,
    creatorToken: event.token,
    token: event.token,
    replacedTokens: tokens.length > 0 ? tokens.filter((token) => token !== event.token) : NONE,
    stepsBeforeToken: 0,
    positions: 0,
    open: NONE,
    captures: NONE,
    ports: NONE,
    activeAtMs: atMs,
    busySinceMs: atMs,
    storedBytes: 0,
    rest: UNDISTURBED,
    refused: null,
  };
}

const sizeOf = (payload: Payload | null): number =>
  payload instanceof Uint8Array ? payload.length : (payload?.sizeBytes ?? 0);

function resultBytes(result: StepResult | null | undefined): number {
  if (result?.kind === 'command') return sizeOf(result.stdout) + sizeOf(result.stderr);
  return result?.kind === 'data' ? sizeOf(result.data) : 0;
}

/** For the events of steps, which are nearly all of replay. A spread of this many fields is several times slower. */
function copyOf(state: SandboxState): { -readonly [K in keyof SandboxState]: SandboxState[K] } {
  return {
    phase: state.phase,
    info: state.info,
    options: state.options,
    spec: state.spec,
    incarnation: state.incarnation,
    creatorToken: state.creatorToken,
    token: state.token,
    replacedTokens: state.replacedTokens,
    stepsBeforeToken: state.stepsBeforeToken,
    positions: state.positions,
    open: state.open,
    captures: state.captures,
    ports: state.ports,
    activeAtMs: state.activeAtMs,
    busySinceMs: state.busySinceMs,
    storedBytes: state.storedBytes,
    rest: state.rest,
    refused: state.refused,
  };
}

/** Folds one event. Throws if it is unknown or cannot follow the state, which means a bad journal. */
export function evolve(state: SandboxState | null, event: SandboxEvent, atMs: number): SandboxState {
  if (event.type === 'created') return begin(state, event, atMs);
  if (!state) assert.fail(`"${event.type}" came before "created"`);
  const phase = nextPhase(state.phase, event.type);
  if (!phase)
    assert.fail(`"${event.type}" is unknown to this release, or cannot happen while ${state.phase}`);
  const info = evolveInfo(state.info, event, atMs);
  switch (event.type) {
    case 'ready':
      return { ...state, phase, info, incarnation: event.incarnation, activeAtMs: atMs };
    case 'opened':
      return {
        ...state,
        info,
        token: event.token,
        replacedTokens: [...state.replacedTokens, state.token],
        stepsBeforeToken: info.stepCount,
        activeAtMs: atMs,
      };
    case 'step-accepted': {
      assert(event.number === state.info.stepCount + 1, 'step numbers have a gap or a repeat');
      assert(
        event.position == null || event.position === state.positions + 1,
        'positions have a gap or a repeat',
      );
      const commandBytes = 'command' in event.action ? String(event.action.command).length : 0;
      const next = copyOf(state);
      next.info = info;
      next.positions = event.position ?? state.positions;
      next.open = state.open.length === 0 ? [event] : [...state.open, event];
      if (!isBusy(state)) next.busySinceMs = atMs;
      if (state.rest.reclaimed) next.rest = { ...state.rest, reclaimed: null };
      if (isCapture(event.action)) next.rest = { ...next.rest, everFrozen: true };
      next.activeAtMs = atMs;
      next.storedBytes += EVENT_BYTES + commandBytes + sizeOf(inputOf(event.action));
      return next;
    }
    case 'step-finished': {
      const step = openStep(state, event.number);
      assert(step, 'a step finished that was not open');
      const next = copyOf(state);
      next.open = state.open.length === 1 ? NONE : state.open.filter((other) => other !== step);
      if (state.captures.length > 0)
        next.captures = state.captures.filter(({ number }) => number !== step.number);
      if (!isBackground(step.action)) next.activeAtMs = atMs;
      if (step.action.kind === 'set-network' && !event.error)
        next.spec = { ...state.spec, network: rulesOf(step.action) };
      next.storedBytes += EVENT_BYTES + resultBytes(event.result);
      return next;
    }
    case 'captured':
      assert(openStep(state, event.number), 'files were captured for a step that was not open');
      return { ...state, captures: [...state.captures, event] };
    case 'port-opened':
      return { ...state, ports: [...state.ports, event.port], activeAtMs: atMs };
    case 'refused':
      return { ...state, refused: evolveRefused(state.refused, event) };
    case 'deadline-set':
    case 'paused':
    case 'reclaimed':
    case 'held':
      return { ...state, phase, info, rest: evolveRest(state.rest, event, atMs) };
    case 'woken':
    case 'hold-lifted':
      return {
        ...state,
        phase,
        info,
        rest: evolveRest(state.rest, event, atMs),
        activeAtMs: atMs,
        busySinceMs: atMs,
      };
    case 'annotated':
      return { ...state, info };
    case 'ended':
      return { ...state, phase, info, open: NONE, captures: NONE };
  }
}

export function openStep(state: SandboxState, number: number): StepAccepted | undefined {
  return state.open.find((step) => step.number === number);
}

/** Whether some caller is owed a result that is not a background process's. */
export function isBusy(state: SandboxState): boolean {
  return state.open.some((step) => !isBackground(step.action));
}
