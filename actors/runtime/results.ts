import type { WorkResult } from '../ports/backend.js';
import { encode } from '../protocol/codec.js';
import type { Payload } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { StepResult } from '../protocol/results.js';
import type { Payloads } from './payloads.js';
import type { Redactor } from './redactor.js';

/** Makes what a guest gave for step `number` fit to be recorded: secrets masked, large bytes in blobs. */
export async function keepResult(
  result: WorkResult,
  number: number,
  payloads: Payloads,
  redactor: Redactor | null,
  mayPut: (sizeBytes: number) => void,
): Promise<StepResult> {
  const blob = (part: string): string => `step-${number}-${part}`;
  switch (result.kind) {
    case 'none':
      return result;
    case 'command': {
      const keep = (part: string, kept: Uint8Array, sizeBytes: number): Payload | Promise<Payload> => {
        const data = redactor?.maskOutput(kept, sizeBytes) ?? kept;
        return data.length <= LIMITS.inlineBytes ? data : payloads.keep(blob(part), [data], mayPut);
      };
      const stdout = await keep('stdout', result.stdout, result.stdoutSizeBytes);
      const stderr = await keep('stderr', result.stderr, result.stderrSizeBytes);
      return { ...result, stdout, stderr };
    }
    case 'content': {
      const chunks = redactor?.maskStream(result.chunks) ?? result.chunks;
      return { kind: 'data', data: await payloads.keep(blob('data'), chunks, mayPut) };
    }
    case 'entries': {
      const entries = result.entries
        .map((entry) => (redactor ? { ...entry, name: redactor.maskText(entry.name) } : entry))
        .sort((left, right) => (left.name < right.name ? -1 : Number(left.name > right.name)));
      return { kind: 'data', data: await payloads.keep(blob('data'), [encode(entries)], mayPut) };
    }
  }
}
