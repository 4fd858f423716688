// The guest's file tool (docs/guest.md), run as a step. The workload can tamper with it, so its output is checked.
import { constants } from 'node:os';
import { posix } from 'node:path';
import { getSystemErrorMap } from 'node:util';
import { z } from 'zod';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { CommandResult } from '../../client/types.js';
import { errnoFault, Fault } from './faults.js';
import type { Session } from './session.js';

/** As E2B's agent does, it runs as root whoever the user is. */
export const TOOL_OPTIONS = { user: '0', cwd: '/', outputBytesMax: LIMITS.outputBytes } as const;

const failureLine = z.strictObject({ errno: z.int(), path: z.string() });

const PROBLEMS: Readonly<Record<number, string>> = {
  [constants.errno.E2BIG]: `the listing has more than ${LIMITS.listEntries} entries`,
  [constants.errno.EMFILE]:
    "the node is out of inotify instances or watches. Stop some watchers, or raise fs.inotify's limits",
  [constants.errno.ENOBUFS]: 'changes came faster than they were taken, and some were lost',
};

export class ToolFault extends Fault {
  constructor(
    readonly errno: string,
    { code, message, status }: Fault,
  ) {
    super(code, message, status);
  }
}

export const toolCommand = ({ user }: Session, words: readonly string[]): string[] => [
  '/proc/self/exe',
  '--files',
  user,
  ...words,
];

/** Tidied by its text alone, as E2B does. It may still be relative, to the user's home. */
export function tidy({ workdir }: Session, path: string): string {
  const [, home = '', rest = ''] = /^(~\/+|~$)?(.*)$/s.exec(path || workdir)!;
  const tidied = posix.normalize(rest).replace(/(?<=.)\/$/, '');
  return home || tidied.startsWith('~') ? `~/${tidied}` : tidied;
}

function jsonIn(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

/** Throws the tool's failure, if the line is one. */
export function parseLine<S extends z.ZodType>(schema: S, verb: string, line: string): z.infer<S> {
  const value = jsonIn(line);
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const failure = failureLine.safeParse(value).data;
  if (!failure) throw new Fault('aborted', `Cannot ${verb}: something in the sandbox garbled the answer.`);
  const subject = JSON.stringify(failure.path);
  if (failure.errno === 0)
    throw new Fault('invalid_argument', `The sandbox has no user or group ${subject}.`);
  const [errno, text] = getSystemErrorMap().get(-failure.errno) ?? [`E${failure.errno}`, 'it failed'];
  const message = `Cannot ${verb} ${subject}: ${PROBLEMS[failure.errno] ?? text} (${errno}).`;
  throw new ToolFault(errno, errnoFault(errno, message));
}

/** For a run that has ended without saying why. */
export function cutShort(verb: string, { outcome, signal, stderr }: CommandResult): Fault {
  // Only a guest that does not know the option says this.
  if (stderr.includes('must be PID 1'))
    return new Fault('unimplemented', `Cannot ${verb}: this sandbox was started by an older Rollbox.`);
  return new Fault(
    'aborted',
    `Cannot ${verb}: the call was ended inside the sandbox (${signal ?? outcome}).`,
  );
}

export async function runTool<S extends z.ZodType>(
  session: Session,
  schema: S,
  ...words: [verb: string, ...string[]]
): Promise<z.infer<S>[]> {
  const [verb] = words;
  const result = await session.box.exec(toolCommand(session, words), {
    ...TOOL_OPTIONS,
    signal: session.signal,
  });
  if (result.truncated)
    throw new Fault(
      'failed_precondition',
      `Cannot ${verb}: the answer has over ${LIMITS.outputBytes} bytes.`,
    );
  const values = result.stdout
    .split('\n')
    .slice(0, -1)
    .map((line) => parseLine(schema, verb, line));
  if (!result.ok) throw cutShort(verb, result);
  return values;
}

export async function askTool<S extends z.ZodType>(
  session: Session,
  schema: S,
  ...words: [verb: string, ...string[]]
): Promise<z.infer<S>> {
  const values = await runTool(session, schema, ...words);
  if (values.length === 1) return values[0]!;
  throw new Fault('aborted', `Cannot ${words[0]}: something in the sandbox garbled the answer.`);
}

/** Makes paths absolute. It asks for the user's home at most once, and only if one of them needs it. */
export function resolver(session: Session): (path: string) => Promise<string> {
  let home: Promise<string> | undefined;
  return async (given) => {
    const path = tidy(session, given);
    if (path.startsWith('/')) return path;
    home ??= askTool(session, z.string().startsWith('/'), 'resolve', '~');
    return posix.resolve(await home, path.replace(/^~\//, ''));
  };
}
