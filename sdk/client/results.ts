// From a step's end on the wire to what its caller gets.
import { errorFrom, failure } from '../../actors/protocol/errors.js';
import type { Payload } from '../../actors/protocol/fields.js';
import type { CommandEnd, StepEnd, StepResult } from '../../actors/protocol/results.js';
import type { Channel } from './channel.js';
import { fetchPayload } from './payloads.js';
import type { CommandResult } from './types.js';

/** Never throws: bytes that are no UTF-8 become U+FFFD. */
export function textOf(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString();
}

export function throwIfFailed(end: StepEnd): void {
  if (end.error) throw errorFrom(end.error);
}

export function resultOf<K extends StepResult['kind']>(
  end: StepEnd,
  kind: K,
): Extract<StepResult, { kind: K }> {
  throwIfFailed(end);
  if (end.result?.kind === kind) return end.result as Extract<StepResult, { kind: K }>;
  throw failure('invalid', `That step gave no ${kind} result. Check its number against history().`);
}

export function dataOf(end: StepEnd): Payload {
  return resultOf(end, 'data').data;
}

export async function commandResult(
  channel: Channel,
  end: StepEnd & { readonly replayed: boolean },
  signal: AbortSignal | null,
): Promise<CommandResult> {
  const result = resultOf(end, 'command');
  const stdoutRaw = await fetchPayload(channel, result.stdout, signal);
  const stderrRaw = await fetchPayload(channel, result.stderr, signal);
  return resultFrom(result, stdoutRaw, stderrRaw, end.replayed);
}

export function resultFrom(
  result: CommandEnd<unknown>,
  stdoutRaw: Uint8Array,
  stderrRaw: Uint8Array,
  replayed: boolean,
): CommandResult {
  return {
    ok: result.outcome === 'exited' && result.exitCode === 0,
    outcome: result.outcome,
    exitCode: result.exitCode,
    signal: result.signal,
    stdout: textOf(stdoutRaw),
    stderr: textOf(stderrRaw),
    stdoutRaw,
    stderrRaw,
    stdoutSizeBytes: result.stdoutSizeBytes,
    stderrSizeBytes: result.stderrSizeBytes,
    truncated: result.truncated,
    shellEnded: result.shellEnded,
    durationMs: result.durationMs,
    cpuMs: result.cpuMs,
    cpuWaitMs: result.cpuWaitMs,
    replayed,
  };
}
