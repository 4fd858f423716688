// What the host asks of a guest. program/request.c reads these.
import { constants } from 'node:os';
import type { TerminalSize, Work } from '../../actors/ports/backend.js';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import type { Secrets } from './secrets.js';
import { PROTOCOL_VERSION, Writer } from './wire.js';

const TYPES = {
  hello: 1,
  memo: 2,
  start: 3,
  forget: 4,
  feed: 5,
  output: 6,
  content: 7,
  type: 8,
  resize: 9,
  clock: 10,
  taken: 11,
  probe: 12,
};
const MODES = { fresh: 0, adopt: 1, resume: 2 };
const KINDS: Record<Work['kind'], number> = {
  exec: 1,
  shell: 2,
  terminal: 3,
  signal: 4,
  input: 5,
  'kill-all': 6,
  write: 7,
  read: 8,
  list: 9,
  remove: 10,
};
const FLAGS = { isScript: 1, mergesStderr: 2, hasStdin: 4, keepsStdin: 8, hasMode: 16, namesUser: 32 };

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** In `keptSteps`: the step is kept only if it is no longer queued. */
export const ifBegun = (number: number): number => number + 2 ** 31;

/** First in `keptSteps`: asks for the guest's revision. No step has this number, so a guest without one ignores it. */
export const ASKS_REVISION = 0;

export interface Hello {
  readonly mode: keyof typeof MODES;
  readonly incarnation: number;
  /** To resume: what the welcome said. */
  readonly session: number;
  readonly spec: SandboxSpec;
  readonly keptSteps: readonly number[];
}

/** Not normalised: only the guest knows where `link/..` leads. */
export function pathIn(spec: SandboxSpec, path: string | null): string {
  const workdir = spec.image.workdir.startsWith('/') ? spec.image.workdir : `/${spec.image.workdir}`;
  if (path === null) return workdir;
  return path.startsWith('/') ? path : `${workdir.replace(/\/$/, '')}/${path}`;
}

/** A command's folder may also be "~" or below it: its user's home, which only the guest knows. */
export function folderIn(spec: SandboxSpec, cwd: string | null): string {
  return cwd !== null && /^~(\/|$)/.test(cwd) ? cwd : pathIn(spec, cwd);
}

export function hello({ mode, incarnation, session, spec, keptSteps }: Hello): Writer {
  const writer = Writer.request(TYPES.hello).u32(PROTOCOL_VERSION).u8(MODES[mode]).u64(incarnation);
  writer.u32(session).u32(Math.ceil(spec.cpus * 1000));
  writer.text(pathIn(spec, null)).u32(4 * keptSteps.length);
  for (const number of keptSteps) writer.u32(number);
  return writer;
}

/** The one shape that the guest takes for all kinds of step. */
interface Fields {
  readonly flags?: Partial<Record<keyof typeof FLAGS, boolean>>;
  readonly target?: number;
  readonly signal?: number;
  readonly mode?: number | null;
  readonly timeoutMs?: number | null;
  readonly cpuTimeoutMs?: number | null;
  readonly limit?: number;
  readonly inputBytes?: number;
  readonly path?: string | null;
  readonly user?: string | null;
  readonly command?: string | readonly string[] | null;
  readonly env?: Readonly<Record<string, string>>;
  readonly columns?: number;
  readonly rows?: number;
}

function fieldsOf(work: Work): Fields {
  switch (work.kind) {
    case 'exec':
    case 'shell':
      return {
        ...work,
        flags: {
          isScript: typeof work.command === 'string',
          mergesStderr: work.mergeStderr,
          hasStdin: work.stdin !== null,
          keepsStdin: work.kind === 'exec' && work.keepStdinOpen,
        },
        limit: work.outputBytesMax,
        inputBytes: work.stdin?.sizeBytes,
        path: work.kind === 'exec' ? work.cwd : null,
      };
    case 'terminal':
      return {
        ...work,
        flags: { isScript: typeof work.command === 'string' },
        limit: work.outputBytesMax,
        path: work.cwd,
      };
    case 'signal':
      return { target: work.step, signal: constants.signals[work.signal] };
    case 'input':
      return { target: work.step, inputBytes: work.data.sizeBytes, flags: { keepsStdin: !work.end } };
    case 'write':
      return {
        ...work,
        inputBytes: work.data.sizeBytes,
        flags: { hasStdin: true, hasMode: work.mode !== null, namesUser: work.user !== null },
      };
    case 'read':
      return { path: work.path, limit: work.bytesMax };
    case 'list':
      return { path: work.path, limit: work.entriesMax };
    case 'remove':
      return { path: work.path };
    case 'kill-all':
      return {};
  }
}

function environment(work: Work, fields: Fields, spec: SandboxSpec, secrets: Secrets): string[] {
  if (!('command' in work)) return [];
  const defaults = { PATH: DEFAULT_PATH, ...(work.kind === 'terminal' && { TERM: 'xterm-256color' }) };
  const env = { ...defaults, ...spec.image.env, ...spec.env, ...secrets.current, ...fields.env };
  return Object.entries(env).map(([name, value]) => `${name}=${value}`);
}

/** 0 is no limit. */
const microseconds = (ms: number | null | undefined): number => (ms == null ? 0 : Math.ceil(ms * 1000) || 1);

export function start(number: number, work: Work, spec: SandboxSpec, secrets: Secrets): Writer {
  const fields = fieldsOf(work);
  const flags = Object.entries(fields.flags ?? {}).reduce(
    (sum, [name, set]) => (set ? sum + FLAGS[name as keyof typeof FLAGS] : sum),
    0,
  );
  const isShell = work.kind === 'shell';
  return Writer.request(TYPES.start)
    .u32(number)
    .u8(KINDS[work.kind])
    .u8(flags)
    .u32(Math.min(fields.target ?? 0, 0xffffffff))
    .u32(fields.signal ?? 0)
    .u32(fields.mode ?? 0)
    .u32(secrets.version)
    .u64(microseconds(fields.timeoutMs))
    .u64(microseconds(fields.cpuTimeoutMs))
    .u64(Math.min(fields.limit ?? 0, Number.MAX_SAFE_INTEGER))
    .u64(fields.inputBytes ?? 0)
    .text(('path' in work ? pathIn : folderIn)(spec, fields.path ?? null))
    .text(fields.user ?? spec.image.user)
    .words(typeof fields.command === 'string' ? [fields.command] : (fields.command ?? []))
    .words(environment(work, fields, spec, secrets))
    .text(isShell ? spec.shellInit : '')
    .text(isShell ? secrets.exports() : '')
    .u32(fields.columns ?? 0)
    .u32(fields.rows ?? 0);
}

export function memo(data: Uint8Array): Writer {
  return Writer.request(TYPES.memo).bytes(data);
}

export function forget(number: number): Writer {
  return Writer.request(TYPES.forget).u32(number);
}

export function feed(number: number, offset: number, data: Uint8Array): Writer {
  return Writer.request(TYPES.feed).u32(number).u64(offset).bytes(data);
}

export function output(number: number, stdoutOffset: number, stderrOffset: number, waitMs: number): Writer {
  return Writer.request(TYPES.output).u32(number).u64(stdoutOffset).u64(stderrOffset).u32(Math.ceil(waitMs));
}

export function content(number: number, offset: number): Writer {
  return Writer.request(TYPES.content).u32(number).u64(offset);
}

export function type(number: number, offset: number, data: Uint8Array): Writer {
  return Writer.request(TYPES.type).u32(number).u64(offset).bytes(data);
}

export function resize(number: number, { columns, rows }: TerminalSize): Writer {
  return Writer.request(TYPES.resize).u32(number).u32(columns).u32(rows);
}

export function clock(stopped: boolean): Writer {
  return Writer.request(TYPES.clock).u8(Number(stopped));
}

export function taken(mb: number): Writer {
  return Writer.request(TYPES.taken).u32(mb);
}

/** Only for a guest that was just started: one of an earlier release does not know it. */
export function probe(spec: SandboxSpec): Writer {
  return Writer.request(TYPES.probe).text(spec.image.user).text(pathIn(spec, null));
}
