// What a step's end means: its outcome, or the error and whose fault that is.
import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import type { Work } from '../../actors/ports/backend.js';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import type { CommandEnd, Outcome } from '../../actors/protocol/results.js';
import type { End, Probed } from './replies.js';
import { folderIn, pathIn } from './requests.js';

function nameIn(table: object, number: number): string | undefined {
  return Object.entries(table).find(([, value]) => value === number)?.[0];
}

function signalOf(end: End): string | null {
  const number = end.status & 0x7f;
  return number === 0 ? null : (nameIn(constants.signals, number) ?? `SIG${number}`);
}

export function sawOomKill({ facts }: End): boolean {
  return facts.oomKillsAfter > facts.oomKillsBefore;
}

function outcomeOf(end: End): Outcome {
  if (end.timedOut) return 'timed-out';
  if (end.status !== 0 && sawOomKill(end)) return 'out-of-memory';
  return signalOf(end) === null ? 'exited' : 'signaled';
}

export function commandEnd(end: End, stdout: Uint8Array, stderr: Uint8Array): CommandEnd<Uint8Array> {
  const outcome = outcomeOf(end);
  const [{ sizeBytes: stdoutSizeBytes }, { sizeBytes: stderrSizeBytes }] = end.output;
  return {
    kind: 'command',
    outcome,
    exitCode: outcome === 'exited' ? end.status >> 8 : null,
    signal: outcome === 'exited' || outcome === 'signaled' ? signalOf(end) : 'SIGKILL',
    stdout,
    stderr,
    stdoutSizeBytes,
    stderrSizeBytes,
    truncated: stdout.length < stdoutSizeBytes || stderr.length < stderrSizeBytes,
    shellEnded: end.shellEnded,
    durationMs: Math.round((end.facts.endedAtMs - end.facts.startedAtMs) * 1000) / 1000,
    cpuMs: end.cpuMs,
    cpuWaitMs: end.cpuWaitMs,
  };
}

export function stalledError({ facts }: End): RollboxError {
  return failure(
    'stalled',
    `The command was killed after ${Math.round(facts.endedAtMs - facts.startedAtMs)} ms, for ` +
      `${Math.round(facts.starvedMs)} ms of which the node kept it waiting for a core, for memory or for its stdin. ` +
      'Do not score this rollout, and run fewer at once on the node.',
    { details: { starvedMs: facts.starvedMs } },
  );
}

interface Cause {
  readonly errno: string;
  readonly text: string;
}

function causeOf({ errno: number }: Pick<End, 'errno'>): Cause {
  const errno = nameIn(constants.errno, number) ?? `E${number}`;
  const description = getSystemErrorMap().get(-number)?.[1];
  return { errno, text: description ? `${description} (${errno})` : errno };
}

function userProblem(end: End, work: Work, spec: SandboxSpec): string {
  const user = JSON.stringify(('user' in work ? work.user : null) ?? spec.image.user);
  return end.errno === 0
    ? `the sandbox has no user or group ${user}. Name one from its /etc/passwd, or give numbers as "uid:gid"`
    : `the sandbox cannot take on the user ${user}: ${causeOf(end).text}`;
}

function startProblem(end: End, work: Work, spec: SandboxSpec): string {
  const { errno, text } = causeOf(end);
  switch (end.failure) {
    case 'no-user':
      return userProblem(end, work, spec);
    case 'no-folder': {
      const folder = JSON.stringify(folderIn(spec, 'cwd' in work ? work.cwd : null));
      return `cannot enter the working folder ${folder}: ${text}. Make it, or pass another cwd`;
    }
    case 'no-shell':
      return errno === 'ENOENT'
        ? 'the sandbox has no shell, neither bash nor sh. Pass the command as an array of words'
        : `the sandbox's shell does not run: ${text}. Pass the command as an array of words`;
    case 'no-terminal':
      return `no terminal could be opened: ${text}`;
    default:
      return `no process could be made: ${text}. End some of the sandbox's processes`;
  }
}

function fileCause(end: End, work: Work & { path: string }, spec: SandboxSpec): Cause {
  const cause = causeOf(end);
  switch (end.failure) {
    case 'no-user':
      return { errno: 'EINVAL', text: userProblem(end, work, spec) };
    case 'not-regular':
      return { ...cause, text: 'it is not a regular file. Use a command for FIFOs, sockets and devices' };
    case 'too-large':
      if (work.kind === 'list') return { ...cause, text: `it has more than ${work.entriesMax} entries` };
      return work.kind === 'read' ? { ...cause, text: `it is larger than ${work.bytesMax} bytes` } : cause;
    case 'helper-killed':
      return sawOomKill(end)
        ? { errno: 'ENOMEM', text: 'the sandbox ran out of memory' }
        : { errno: 'EINTR', text: `the call was ended by ${signalOf(end) ?? 'a fault'} inside the sandbox` };
    default:
      return cause;
  }
}

/** What an image's own files can bring about. Anything else, such as a full disk, is the node's. */
const FOLDER_FAULTS = ['ENOTDIR', 'ENOENT', 'EACCES', 'EPERM', 'ELOOP', 'EROFS', 'ENAMETOOLONG'];

/** For a probe that has a `failure`. No workload has run, so it is never the workload's. */
export function probeError(probed: Probed, spec: SandboxSpec): Error {
  const { errno, text } = causeOf(probed);
  const [user, folder] = [spec.image.user, pathIn(spec, null)].map((value) => JSON.stringify(value));
  const unfit = (setting: 'user' | 'workdir', problem: string): RollboxError =>
    failure('invalid', `${problem}. Fix the image, or give it another ${setting} with images.define().`, {
      details: { setting },
    });
  if (probed.failure === 'no-user' && probed.errno === 0)
    return unfit('user', `The image's USER is ${user}, which its /etc/passwd or /etc/group does not list`);
  if (probed.failure === 'no-user' && errno === 'EINVAL')
    return unfit('user', `The image's USER ${user} has an id that is too high for a sandbox`);
  if (probed.failure === 'no-folder' && FOLDER_FAULTS.includes(errno))
    return unfit('workdir', `The image's user ${user} cannot enter its WORKDIR ${folder}: ${text}`);
  return new Error(`the image's user and working folder could not be tried: ${text}`);
}

export function forgottenError(number: number): RollboxError {
  return failure(
    'outcome-unknown',
    `The sandbox no longer has step ${number}, and will not run it again. Do not score this rollout.`,
  );
}

/** For an end that has a `failure`. */
export function errorOf(end: End, number: number, work: Work, spec: SandboxSpec): RollboxError {
  if (end.failure === 'forgotten') return forgottenError(number);
  // Moving a process takes a little of the sandbox's memory, which the workload may have used up.
  if (end.failure === 'no-cgroup' && end.errno !== constants.errno.ENOMEM) {
    return failure(
      'internal',
      `Step ${number} could not be put under the sandbox's limits: ${causeOf(end).text}. Run rollbox doctor on the node.`,
    );
  }
  // The guest is outside the sandbox's process limit, so only the node's own shortage stops it from forking.
  if (end.failure === 'no-process' && end.errno === constants.errno.EAGAIN) {
    return failure(
      'internal',
      `Step ${number} did not begin: the node is out of process ids. Do not score this rollout, and raise kernel.pid_max.`,
    );
  }
  if (!('path' in work)) {
    const details = end.errno === 0 ? {} : { errno: causeOf(end).errno };
    return failure('cannot-start', `Cannot start the command: ${startProblem(end, work, spec)}.`, {
      details,
    });
  }
  const { errno, text } = fileCause(end, work, spec);
  const path = pathIn(spec, work.path);
  const code = errno === 'ENOENT' && work.kind !== 'write' ? 'file-not-found' : 'file-error';
  return failure(code, `Cannot ${work.kind} ${JSON.stringify(path)}: ${text}.`, { details: { errno, path } });
}
