// From what the warden saw to a result, or to an error where the program is not to blame.
import { constants } from 'node:os';
import type { Run, RunEnd } from '../../actors/ports/cells.js';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { Outcome } from '../../actors/protocol/results.js';
import type { Ending } from './wire.js';

const SIGKILL = 9;
const AGAIN = 'Do not score it; make the call again.';

function nameIn(table: object, number: number): string | undefined {
  return Object.entries(table).find(([, value]) => value === number)?.[0];
}

export function cellLost(reason: string): RollboxError {
  return failure('lost', `The container of this call was lost: ${reason}. ${AGAIN}`);
}

/** For a run whose cell holds more than its `memoryMb` before it has begun. */
export function overLimitAtOnce(run: Run): Ending {
  const stream = { sizeBytes: 0, kept: new Uint8Array() };
  return {
    ...{ verdict: 'ran', status: SIGKILL, badFileIndex: 0, spent: false, kills: 1, limitHits: 1 },
    ...{ durationMs: 0, cpuMs: 0, cpuWaitMs: 0, stdout: stream, stderr: stream },
    files: run.returnFiles.map(() => ({ state: 'absent', content: stream.kept })),
  };
}

function outcomeOf(run: Run, { verdict, status, kills, limitHits, badFileIndex }: Ending): Outcome {
  const errno = (): string => nameIn(constants.errno, status) ?? 'no error number';
  if (kills > 0 && limitHits === 0) {
    throw failure(
      'host-memory',
      `The node ran out of memory and killed a process of this call, which was within its own limit. ${AGAIN}`,
    );
  }
  if (verdict === 'bad-file') {
    const path = JSON.stringify(Object.keys(run.files)[badFileIndex]);
    throw failure('invalid', `Cannot write the call's file ${path} (${errno()}). Check its path.`);
  }
  if (verdict === 'no-program') {
    throw failure(
      'unsupported',
      `The image cannot run ${JSON.stringify(run.argv[0])} (${errno()}). Pass an "image" or "layers" that has it.`,
    );
  }
  if (verdict === 'stalled') throw failure('stalled', `The node kept this call from running. ${AGAIN}`);
  if (verdict === 'timed-out') return 'timed-out';
  // The kernel may choose PID 1 for the program's excess.
  if (kills > 0 && (verdict === 'broken' || status !== 0)) return 'out-of-memory';
  if (verdict === 'broken')
    throw cellLost(status ? `it could not start a process (${errno()})` : 'it was killed');
  return (status & 0x7f) === 0 ? 'exited' : 'signaled';
}

export function judge(run: Run, ending: Ending): RunEnd {
  const outcome = outcomeOf(run, ending);
  const { status, stdout, stderr, files, durationMs, cpuMs, cpuWaitMs } = ending;
  const signal = outcome === 'signaled' ? status & 0x7f : SIGKILL;
  return {
    kind: 'command',
    outcome,
    exitCode: outcome === 'exited' ? status >> 8 : null,
    signal: outcome === 'exited' ? null : (nameIn(constants.signals, signal) ?? `SIG${signal}`),
    ...{ stdout: stdout.kept, stderr: stderr.kept },
    ...{ stdoutSizeBytes: stdout.sizeBytes, stderrSizeBytes: stderr.sizeBytes },
    truncated:
      [stdout, stderr].some(({ sizeBytes, kept }) => kept.length < sizeBytes) ||
      files.some(({ state }) => state === 'too-large'),
    ...{ shellEnded: false, durationMs, cpuMs, cpuWaitMs },
    files: Object.fromEntries(
      run.returnFiles.map((path, at) => [path, files[at]?.state === 'present' ? files[at].content : null]),
    ),
  };
}
