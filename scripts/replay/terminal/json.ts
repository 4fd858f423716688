// A timeline for programs.
import { isUtf8 } from 'node:buffer';
import { payloadSize, type Payload } from '../../../actors/protocol/fields.js';
import { safe } from '../../cli/print.js';
import { valueOf, type ReadBytes } from '../payload-bytes.js';
import type { StepRow } from '../timeline.js';

/** A file may have gigabytes. Of a larger one than this, only the size is given. */
const FILE_BYTES_MAX = 1024 * 1024;

function replace(this: Record<string, unknown>, key: string, shown: unknown): unknown {
  const given = this[key];
  if (given instanceof Uint8Array) return { base64: Buffer.from(given).toString('base64') };
  return typeof given === 'bigint' ? String(given) : shown;
}

/** On one line. The escapes that `safe` adds are JSON's own. */
export function toJson(value: unknown): string {
  return safe(JSON.stringify(value, replace));
}

async function fileRecord(data: Payload, read: ReadBytes): Promise<object> {
  const sizeBytes = payloadSize(data);
  if (sizeBytes > FILE_BYTES_MAX) return { sizeBytes };
  const bytes = await read(data);
  return isUtf8(bytes)
    ? { sizeBytes, text: bytes.toString() }
    : { sizeBytes, base64: bytes.toString('base64') };
}

async function commandRecord({ result, outcome }: StepRow, read: ReadBytes): Promise<object | null> {
  if (result?.kind !== 'command') return null;
  const { kind, ...record }: Record<string, unknown> = { ok: outcome === 'ok', ...result };
  for (const stream of ['stdout', 'stderr'] as const) {
    const bytes = await read(result[stream]);
    record[stream] = bytes.toString();
    if (!isUtf8(bytes)) record[`${stream}Base64`] = bytes.toString('base64');
  }
  return record;
}

async function valueRecord(step: StepRow, read: ReadBytes): Promise<unknown> {
  const { result } = step;
  if (result?.kind === 'image') return result.image;
  if (result?.kind === 'children') return result.children;
  if (result?.kind !== 'data') return null;
  const value = await valueOf(step, read);
  return value === undefined ? fileRecord(result.data, read) : value;
}

/** The fields of a step of `client.history`, and its `outcome`. */
export async function stepRecord(step: StepRow, read: ReadBytes): Promise<object> {
  const action: Record<string, unknown> = { ...step.action };
  for (const field of ['data', 'stdin']) {
    if (action[field]) action[field] = await fileRecord(action[field] as Payload, read);
  }
  return {
    number: step.number,
    id: step.id,
    caller: step.caller,
    action,
    acceptedAtMs: step.atMs,
    finishedAtMs: step.endedAtMs,
    outcome: step.outcome,
    result: await commandRecord(step, read),
    value: await valueRecord(step, read),
    error: step.error,
  };
}
