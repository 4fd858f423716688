// What a daemon and the relay say to each other, as lines of JSON. A relay outlives daemons, and so upgrades:
// requests may be added, and none may change.
import type { NetworkRules, Refusal } from '../../actors/protocol/network.js';
import type { BackendKind } from '../../actors/protocol/options.js';
import type { NetworkSettings } from './policy.js';

export const RELAY_SOCKET = 'relay';
export const LINE_CHARS_MAX = 16 * 1024 * 1024;

export interface Requests {
  /** Comes first. Gives the gates that there are. */
  hello: { ask: { settings: NetworkSettings; program: string }; answer: Record<string, BackendKind> };
  /** Makes the gate if there is none, and gives its namespace. `processes` lists a container's; a VM gets a tap. */
  set: {
    ask: { id: string; kind: BackendKind; rules: NetworkRules; processes: string | null };
    answer: string;
  };
  refusals: { ask: { id: string }; answer: Report };
  remove: { ask: { id: string }; answer: null };
}

export interface Report {
  readonly totals: readonly Refusal[];
  /** Set for good once the relay has failed a connection that it should have carried. */
  readonly fault: string | null;
}

export type Request = {
  [K in keyof Requests]: { tag: number; name: K } & Requests[K]['ask'];
}[keyof Requests];

export type Message =
  | { readonly tag: number; readonly answer: unknown }
  | { readonly tag: number; readonly error: string }
  /** Unasked, when a gate's report has changed. */
  | { readonly id: string; readonly report: Report };
