// Reads the sandboxes' journals straight from the store, with none of the nodes' own folding.
import type { Blobs, Journal, Stored } from '../../actors/ports/journal.js';
import { decode } from '../../actors/protocol/codec.js';
import type { Entry, JournalEvent } from '../../actors/protocol/events.js';
import type { Payload } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { StepResult } from '../../actors/protocol/results.js';
import { commandAnswer, DONE, type Trajectory } from './evidence.js';

export interface Journals {
  readonly trajectories: Trajectory[];
  readonly journalFlaws: string[];
}

type Source = { journal: Pick<Journal, 'shardCount' | 'scan'>; blobs: Pick<Blobs, 'get'> };

class Reader implements Journals {
  readonly trajectories: Trajectory[] = [];
  readonly journalFlaws: string[] = [];
  private readonly latest = new Map<string, { trajectory: Trajectory; counter: number }>();

  constructor(private readonly blobs: Source['blobs']) {}

  async read({ key, sequence, data }: Stored): Promise<void> {
    const { counter, atMs, events } = decode(data) as Entry<JournalEvent>;
    const flaw = (what: string): void => void this.journalFlaws.push(`entry ${sequence} of ${key} ${what}`);
    const [first] = events;
    if (first?.type === 'voided') return;
    if (first?.type === 'created') {
      if (this.latest.get(key)?.trajectory.end === null) flaw('begins an attempt beside a live one');
      const { id: sandbox, name: rollout, node, caller } = first;
      const trajectory = {
        sandbox,
        rollout,
        node,
        createdAtMs: atMs,
        holders: [caller],
        steps: [],
        end: null,
      };
      this.trajectories.push(trajectory);
      this.latest.set(key, { trajectory, counter: -1 });
    }
    const latest = this.latest.get(key);
    if (!latest) return flaw('belongs to no attempt');
    if (counter !== latest.counter + 1) flaw(`has counter ${counter} after ${latest.counter}`);
    latest.counter = counter;
    for (const event of events) {
      const wrong = await this.apply(key, latest.trajectory, event, atMs);
      if (wrong) flaw(wrong);
    }
  }

  /** Gives what is wrong with the event, if anything. */
  private async apply(
    key: string,
    to: Trajectory,
    event: JournalEvent,
    atMs: number,
  ): Promise<string | null> {
    if (to.end) return `has "${event.type}" after the end`;
    if (event.type === 'opened') to.holders.push(event.caller);
    if (event.type === 'ended') to.end = { reason: event.reason, atMs, error: event.error };
    if (event.type === 'step-accepted') {
      const id = event.key ?? String(event.position);
      const again = to.steps.some((step) => step.id === id);
      const counted = 'command' in event.action;
      const holder = to.holders.at(-1) ?? '';
      to.steps.push({ id, counted, caller: event.caller, holder, answer: null, error: null });
      if (again) return `accepts step ${id} again`;
    }
    if (event.type === 'step-finished') {
      const step = to.steps[event.number - 1];
      if (!step || step.answer !== null || step.error)
        return `finishes step ${event.number}, which is not open`;
      step.error = event.error ?? null;
      step.answer = event.result ? await this.answerOf(key, to.sandbox, event.result) : null;
      if (step.answer === null && !step.error) return `has no whole result for step ${step.id}`;
    }
    return null;
  }

  private async answerOf(key: string, sandboxId: string, result: StepResult): Promise<string | null> {
    if (result.kind !== 'data' && result.kind !== 'command') return DONE;
    const bytes = await this.bytesOf(key, sandboxId, result.kind === 'data' ? result.data : result.stdout);
    if (!bytes) return null;
    return result.kind === 'data' ? String(decode(bytes)) : commandAnswer(result, bytes);
  }

  private async bytesOf(key: string, sandboxId: string, payload: Payload): Promise<Uint8Array | null> {
    if (payload instanceof Uint8Array) return payload;
    const chunks: Uint8Array[] = [];
    for (let index = 0; index * LIMITS.chunkBytes < payload.sizeBytes; index++) {
      const chunk = await this.blobs.get({ key, sandboxId, blob: payload.blob, index });
      if (!chunk) return null;
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }
}

export async function readJournals({ journal, blobs }: Source): Promise<Journals> {
  const reader = new Reader(blobs);
  for (let shard = 0; shard < journal.shardCount; shard++) {
    for (let page = await journal.scan(shard, 0); page.length > 0;) {
      for (const stored of page) await reader.read(stored);
      page = await journal.scan(shard, page.at(-1)?.sequence ?? 0);
    }
  }
  return { trajectories: reader.trajectories, journalFlaws: reader.journalFlaws };
}
