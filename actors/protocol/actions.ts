// What a step asks for. An action is recorded as the caller gave it, before defaults.
import { z } from 'zod';
import * as field from './fields.js';
import { imageName } from './images.js';
import { LIMITS } from './limits.js';
import { networkFields } from './network.js';
import * as screen from './screen.js';

const script = field.systemText(LIMITS.commandBytes);
const argv = z
  .array(script)
  .min(1)
  .max(65_536)
  .refine(
    (words) => words.reduce((sum, word) => sum + Buffer.byteLength(word) + 1, 0) <= LIMITS.commandBytes,
    `must be at most ${LIMITS.commandBytes} bytes in all`,
  );
export const command = z.union([script, argv], 'must be a script or an array of words');

const bounds = {
  timeoutMs: field.durationMs.nullish(),
  cpuTimeoutMs: field.durationMs.nullish(),
  outputBytesMax: field.count.max(LIMITS.outputBytes).nullish(),
};
const place = { cwd: field.path.nullish(), env: field.env.nullish(), user: field.user.nullish() };
const streams = { stdin: field.payload.nullish(), mergeStderr: z.boolean().nullish() };
export const terminalSize = { columns: z.int().min(1).max(10_000), rows: z.int().min(1).max(10_000) };

export const SIGNALS = [
  'SIGHUP',
  'SIGINT',
  'SIGQUIT',
  'SIGABRT',
  'SIGKILL',
  'SIGUSR1',
  'SIGUSR2',
  'SIGALRM',
  'SIGTERM',
  'SIGCONT',
  'SIGSTOP',
  'SIGWINCH',
] as const;
export type SignalName = (typeof SIGNALS)[number];

function kind<K extends string, S extends z.ZodRawShape>(
  name: K,
  shape: S,
): z.ZodObject<{ kind: z.ZodLiteral<K> } & S, z.core.$strict> {
  return z.strictObject({ kind: z.literal(name), ...shape }) as never;
}

export const action = z.discriminatedUnion('kind', [
  /** A fresh process. */
  kind('exec', { command, ...bounds, ...place, ...streams }),
  /** A script for the persistent shell. */
  kind('shell', { command: script, ...bounds, ...streams }),
  /**
   * A background process. The step stays open until the process ends, and its result is the process's.
   * With `keepStdinOpen`, `input` steps feed it after `stdin`.
   */
  kind('spawn', { command, ...bounds, ...place, ...streams, keepStdinOpen: z.boolean().nullish() }),
  /** A background process on a terminal; without a command, an interactive shell. */
  kind('terminal', { command: command.nullish(), ...bounds, ...place, ...terminalSize }),
  /** Signals the background process of step number `step` and its descendants. No harm if it has ended. */
  kind('signal', { step: field.count, signal: z.enum(SIGNALS) }),
  /** Writes to the stdin of the background process of step number `step`, then closes it if `end`. */
  kind('input', { step: field.count, data: field.payload, end: z.boolean().nullish() }),
  /** Kills every process of the sandbox, the persistent shell too, and ends when they are gone. */
  kind('kill-all', {}),
  /** Makes missing folders, and replaces the file whole or not at all. */
  kind('write', {
    path: field.path,
    data: field.payload,
    mode: field.count.max(0o7777).nullish(),
    user: field.user.nullish(),
  }),
  kind('read', { path: field.path }),
  kind('list', { path: field.path }),
  /** Removes a file, or a folder with all that is in it. */
  kind('remove', { path: field.path }),
  /** Packs the writable layer as one more layer. With `name`, the image is kept until that is removed. */
  kind('snapshot', { name: imageName.nullish() }),
  /** Starts `count` sandboxes from a snapshot, all or none. `labels` are laid over the parent's. */
  kind('fork', {
    count: z.int().min(1).max(LIMITS.children),
    names: z.array(field.name).max(LIMITS.children).nullish(),
    labels: field.labels.nullish(),
    carry: z.enum(['files', 'memory']).nullish(),
  }),
  /** Replaces the network's rules, and cuts the connections that the new ones do not allow. */
  kind('set-network', networkFields),
  /** A full VM's screen, as a PNG. */
  kind('screenshot', {}),
  /** Types `text`, or presses each of `keys`. */
  kind('keyboard', screen.keyboardFields).superRefine(screen.checkKeyboard),
  kind('mouse', screen.mouseFields).superRefine(screen.checkMouse),
  /** Sends `write` to the serial port, or else reads from `offset`, up to `until` if that comes within `timeoutMs`. */
  kind('serial', screen.serialFields).superRefine(screen.checkSerial),
  /** `inputs` is a digest of the caller's inputs. The value travels beside the action, and is not compared. */
  kind('remember', { inputs: z.string().max(128).nullish() }),
]);

export type Action = z.infer<typeof action>;
export type ActionOf<K extends Action['kind']> = Extract<Action, { kind: K }>;

/** Background steps wait for nothing that the caller does, so they do not keep a sandbox from being idle. */
export function isBackground(of: Pick<Action, 'kind'>): boolean {
  return of.kind === 'spawn' || of.kind === 'terminal';
}

/** Steps that the node performs on the sandbox, from outside. */
export function isCapture(of: Action): of is ActionOf<'snapshot' | 'fork'> {
  return of.kind === 'snapshot' || of.kind === 'fork';
}

export type ScreenAction = ActionOf<'screenshot' | 'keyboard' | 'mouse' | 'serial'>;

/** Steps that work a full VM from outside, and need no guest in it. */
export function isScreen(of: Action): of is ScreenAction {
  return of.kind === 'screenshot' || of.kind === 'keyboard' || of.kind === 'mouse' || of.kind === 'serial';
}

/** The bytes that an action brings, if any. */
export function inputOf(of: Action): field.Payload | null {
  if ('data' in of) return of.data;
  return 'stdin' in of ? (of.stdin ?? null) : null;
}
