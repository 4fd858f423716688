// Keyed calls in the journal. A key's journal ends with its one `called` event, so the last entry alone answers.
//
// No entry has an owner, so retention removes these journals as it does those of finished sandboxes.
import assert from 'node:assert/strict';
import type { Stored } from '../ports/journal.js';
import type { CallProgram, CallRecord } from '../protocol/calls.js';
import { decode, encode, sha256 } from '../protocol/codec.js';
import type { CallEvent } from '../protocol/events.js';
import { payloadSize, type Payload } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import { callKey, type JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { appendEntry, decodeEntry, newEntry, unreadable } from '../runtime/entries.js';
import { backOff, fromStore, persist } from '../runtime/patience.js';
import { Payloads } from '../runtime/payloads.js';
import { differences, diverged } from '../sandbox/difference.js';
import { bytesOf } from './plan.js';

const KEPT_WHOLE_BYTES = 4096;
const BLOB = 'record';

type Called = Extract<CallEvent, { type: 'called' }>;

function fingerprint(data: string | Uint8Array | null | undefined): Payload | null {
  if (data == null) return null;
  const bytes = bytesOf(data);
  return bytes.length <= KEPT_WHOLE_BYTES ? bytes : { blob: sha256(bytes), sizeBytes: bytes.length };
}

/** The program as it is recorded. Text equals its bytes. */
export function recordedForm(program: CallProgram): CallRecord['program'] {
  const files = Object.entries(program.files ?? {}).map(
    ([path, content]) => [path, fingerprint(content)] as const,
  );
  const code = Buffer.from(bytesOf(program.code));
  return {
    ...program,
    code: Buffer.from(code.toString()).equals(code) ? code.toString() : code,
    files: Object.fromEntries(files),
    inputs: program.inputs.map(({ stdin, args, expected }) => ({
      ...{ stdin: fingerprint(stdin), args: args ?? null, expected: fingerprint(expected) },
    })),
  };
}

export function requireSame(record: CallRecord, parent: string | null, program: CallRecord['program']): void {
  // As a map, so that a difference names its input.
  const comparable = (side: Pick<CallRecord, 'parent' | 'program'>): object => ({
    ...side.program,
    inputs: { ...(side.program.inputs as object) },
    parent: side.parent,
  });
  const found = differences(comparable(record), comparable({ parent, program }));
  if (found.length === 0) return;
  throw diverged(
    `the call ${JSON.stringify(record.key)}`,
    found,
    'Give each different call a key of its own.',
  );
}

function calledIn(last: Stored | null): Called | null {
  if (!last) return null;
  try {
    const [event] = decodeEntry<CallEvent>(last).events;
    assert(
      event?.type === 'called' || event?.type === 'call-storing',
      `its event "${event?.type}" is unknown`,
    );
    return event.type === 'called' ? event : null;
  } catch (error) {
    throw unreadable(last, error);
  }
}

/** The record under one key. */
export class CallJournal {
  private readonly key: JournalKey;

  constructor(
    private readonly context: Context,
    project: string,
    key: string,
  ) {
    this.key = callKey(project, key, context.journal.shardCount);
  }

  /** A stale "none" does no harm: the append then conflicts. */
  async find(): Promise<CallRecord | null> {
    const called = calledIn(await fromStore(this.context.journal.last(this.key)));
    return called && this.load(called);
  }

  /** Up to a chunk of the encoded record. */
  async chunk(index: number): Promise<{ data: Uint8Array | null; sizeBytes: number }> {
    const called = calledIn(await fromStore(this.context.journal.last(this.key)));
    if (!called) return { data: null, sizeBytes: 0 };
    const data = await new Payloads(this.context, this.key, called.id).slice(
      called.record,
      index * LIMITS.chunkBytes,
    );
    return { data, sizeBytes: payloadSize(called.record) };
  }

  /** Null if `record` is now the key's. Otherwise the one that came first. It waits for the store. */
  async settle(record: CallRecord): Promise<CallRecord | null> {
    const { context, key } = this;
    const id = context.random.id();
    const encoded = encode(record);
    const isLarge = encoded.length > LIMITS.inlineBytes;
    // The blob is named before it is written, so retention finds it whatever happens next.
    let winner = isLarge ? await this.appendUnlessCalled({ type: 'call-storing', id }) : null;
    if (!winner) {
      const kept = await new Payloads(context, key, id).keep(BLOB, [encoded]);
      winner = await this.appendUnlessCalled({ type: 'called', id, record: kept });
    }
    return winner && this.load(winner);
  }

  private async appendUnlessCalled(event: CallEvent): Promise<Called | null> {
    const { context, key } = this;
    for (let head = 0, failures = 0; ; failures++) {
      const entry = newEntry(context, 0, null, [event]);
      if ((await appendEntry(context, key, entry, head, true)) !== 'conflict') return null;
      const last = await persist(context, "read a call's journal", () => context.journal.last(key));
      const called = calledIn(last);
      if (called) return called;
      if ((last?.sequence ?? 0) === head) await backOff(context, failures);
      head = last?.sequence ?? 0;
    }
  }

  private async load({ id, record }: Called): Promise<CallRecord> {
    const pieces: Uint8Array[] = [];
    for await (const piece of new Payloads(this.context, this.key, id).source(record).read(0))
      pieces.push(piece);
    return decode(Buffer.concat(pieces)) as CallRecord;
  }
}
