// A background step as E2B's stream of events: its start, its output from the first byte, and its end.
import type { CommandEnd } from '../../../actors/protocol/results.js';
import { readOutput } from '../../client/output.js';
import { resultOf } from '../../client/results.js';
import { Fault } from './faults.js';
import { pidOf, type ProcessId } from './process-table.js';
import type { Stream } from './rpc.js';
import type { Session } from './session.js';

/** As Go words them, for callers that compare the text. */
const SIGNAL_WORDS: Readonly<Record<string, string>> = {
  SIGHUP: 'hangup',
  SIGINT: 'interrupt',
  SIGABRT: 'aborted',
  SIGKILL: 'killed',
  SIGSEGV: 'segmentation fault',
  SIGTERM: 'terminated',
};

function endEvent({ outcome, exitCode, signal }: CommandEnd<unknown>): object {
  if (outcome === 'timed-out')
    throw new Fault('deadline_exceeded', 'The command ran out of time, and was killed.');
  if (outcome === 'exited') {
    const status = `exit status ${exitCode}`;
    return { exitCode, exited: true, status, ...(exitCode !== 0 && { error: status }) };
  }
  const status = `signal: ${SIGNAL_WORDS[signal ?? 'SIGKILL'] ?? signal}`;
  const error = outcome === 'out-of-memory' ? `${status} (the sandbox ran out of memory)` : status;
  return { exitCode: -1, exited: false, status, error };
}

/** Sends an `end` only for a recorded result. Anything else is thrown, and so never becomes an exit code. */
export async function follow({ steps, signal }: Session, id: ProcessId, stream: Stream): Promise<void> {
  await stream.send({ event: { start: { pid: pidOf(id) } } });
  stream.keepAlive({ event: { keepalive: {} } });
  const sent = { stdout: 0, stderr: 0 };
  for await (const chunk of readOutput(steps, id.step, { stdoutOffset: 0, stderrOffset: 0 }, signal)) {
    const droppedBytes = chunk.offset - sent[chunk.stream];
    sent[chunk.stream] = chunk.offset + chunk.data.length;
    const gap = droppedBytes > 0 ? `\n[rollbox: ${droppedBytes} bytes of output were dropped]\n` : '';
    const data = Buffer.concat([Buffer.from(gap), chunk.data]).toString('base64');
    if (data) await stream.send({ event: { data: { [id.onTerminal ? 'pty' : chunk.stream]: data } } });
  }
  await stream.send({ event: { end: endEvent(resultOf(await steps.wait(id.step, signal), 'command')) } });
}
