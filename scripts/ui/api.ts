// What the server tells the page. Every text in it may come from a sandbox or another user.
import type { Blame } from '../../actors/protocol/errors.js';
import type { NodeReport, SandboxInfo } from '../../actors/protocol/info.js';
import type { Child } from '../../actors/protocol/results.js';
import type { JobSummary } from '../../actors/protocol/rollouts.js';
import type { Verdict } from '../replay/timeline-verdict.js';
import type { Tone } from '../replay/timeline-words.js';
import type { NoteRow } from '../replay/timeline.js';

/** The paths that serve the page. All else that a link says is in its query. */
export const VIEWS = [
  '/',
  '/job',
  '/rollouts',
  '/search',
  '/rollout',
  '/compare',
  '/forks',
  '/nodes',
] as const;
export type ViewPath = (typeof VIEWS)[number];

/** A label as a query holds it: KEY=VALUE, with a backslash before each "=" or backslash of the key. */
export function labelText(key: string, value: string): string {
  return `${key.replace(/[\\=]/g, '\\$&')}=${value}`;
}

export function parseLabel(text: string): [key: string, value: string] | null {
  const [, key, value = ''] = /^((?:\\.|[^\\=])+)=(.*)$/s.exec(text) ?? [];
  return key ? [key.replace(/\\(.)/gs, '$1'), value] : null;
}

export interface About {
  readonly origin: string;
  /** False for an exported file. */
  readonly live: boolean;
}

/** One of a step's payloads. */
export interface Part {
  readonly name: string;
  readonly sizeBytes: number;
  /** More than `sizeBytes` where the output limit dropped the middle. */
  readonly writtenBytes: number;
  readonly content:
    | { readonly type: 'text'; readonly head: string; readonly tail: string; readonly cut: boolean }
    | { readonly type: 'image'; readonly width: number; readonly height: number }
    | { readonly type: 'binary' }
    /** A blob, which lists leave for the page to ask for when it comes into view. */
    | { readonly type: 'unread' };
}

export interface StepView {
  readonly type: 'step';
  readonly number: number;
  readonly kind: string;
  readonly title: string;
  readonly atMs: number;
  readonly durationMs: number | null;
  readonly running: boolean;
  readonly end: { readonly text: string; readonly tone: Tone };
  /** The last lines of a command that is still running. */
  readonly writing: string | null;
  readonly error: string | null;
  readonly parts: readonly Part[];
  readonly children: readonly Child[];
  /** Its settings and measurements. Empty in a preview. */
  readonly facts: readonly (readonly [name: string, value: string])[];
}

export interface NoteView extends NoteRow {
  /** For a call: the input and output of the run that decided it, shortened. */
  readonly texts?: readonly (readonly [name: string, text: string])[];
}

export type RowView = StepView | NoteView;

export interface RolloutUpdate {
  readonly sandbox: SandboxInfo;
  readonly verdict: Verdict;
  /** Send both back to get only what has changed. Under another `epoch`, the rows start afresh. */
  readonly epoch: string;
  readonly seen: number;
  readonly more: boolean;
  readonly rows: readonly (readonly [index: number, row: RowView])[];
}

export interface Group extends JobSummary {
  /** Why it stands out from the job's other groups, the gravest first. */
  readonly flags: readonly { readonly text: string; readonly tone: Tone }[];
}

export interface JobDetail {
  readonly job: JobSummary;
  /** The labels that its rollouts can be grouped by. */
  readonly keys: readonly string[];
  readonly by: string | null;
  /** The oddest first. */
  readonly groups: readonly Group[];
  readonly complete: boolean;
}

export interface Branch {
  readonly sandbox: SandboxInfo;
  readonly reward: number | null;
  readonly blame: Blame | null;
  readonly children: Branch[];
}

export interface ForkTree {
  readonly root: Branch;
  readonly complete: boolean;
}

/** The sizes are null where the node did not answer. */
export type MemoryPoint = readonly [atMs: number, askedMb: number | null, usedMb: number | null];

export interface NodeSeries {
  /** The last that it gave. */
  readonly report: NodeReport;
  readonly answers: boolean;
  readonly points: readonly MemoryPoint[];
}

export interface NodesReply {
  readonly intervalMs: number;
  readonly keptMs: number;
  readonly nodes: readonly NodeSeries[];
  /** Why the last sample is incomplete. */
  readonly problems: readonly string[];
}
