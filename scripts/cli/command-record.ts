import { isUtf8 } from 'node:buffer';
import type { CommandResult } from '../../sdk/client/types.js';

export interface CommandRecord extends Omit<CommandResult, 'stdoutRaw' | 'stderrRaw' | 'replayed'> {
  /** The exact bytes, given only where the text cannot hold them. */
  readonly stdoutBase64?: string;
  readonly stderrBase64?: string;
}

/** A result as JSON. It holds only what the journal does, in a fixed order, so a replay gives the same text. */
export function commandRecord(result: CommandResult): CommandRecord {
  const base64 = (bytes: Uint8Array): string | undefined =>
    isUtf8(bytes) ? undefined : Buffer.from(bytes).toString('base64');
  return {
    ok: result.ok,
    outcome: result.outcome,
    exitCode: result.exitCode,
    signal: result.signal,
    stdout: result.stdout,
    stderr: result.stderr,
    stdoutBase64: base64(result.stdoutRaw),
    stderrBase64: base64(result.stderrRaw),
    stdoutSizeBytes: result.stdoutSizeBytes,
    stderrSizeBytes: result.stderrSizeBytes,
    truncated: result.truncated,
    shellEnded: result.shellEnded,
    durationMs: result.durationMs,
    cpuMs: result.cpuMs,
    cpuWaitMs: result.cpuWaitMs,
  };
}
