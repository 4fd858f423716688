// A build's request, log and outcome, where any node can read them: in the annotations of a sandbox that has ended.
import { randomUUID } from 'node:crypto';
import { failure, hasCode } from '../../../actors/protocol/errors.js';
import { SCRATCH } from '../../../actors/protocol/images.js';
import type { Client } from '../../client/client.js';

const FLUSH_MS = 500;
const BEAT_MS = 10_000;
/** Allows for the difference between two nodes' clocks. */
const SILENT_MS = 90_000;
/** Annotations hold 64 KiB. Commands' output ends first, so that later steps still show. */
const LOG_BYTES = { output: 32 << 10, step: 44 << 10 };
const LINE_BYTES = 32;
const LINE_CHARS = 1000;
const REASON_CHARS = 4000;

export interface Order {
  readonly tags: readonly string[];
  readonly cpus: number | null;
  readonly memoryMb: number | null;
}

export interface Reason {
  readonly message: string;
  /** "base", "finalize" or a number from 1. */
  readonly step?: string;
}

export type Line = readonly [atMs: number, message: string];

export interface BuildRecord {
  readonly order: Order;
  readonly build: 'waiting' | 'building' | 'ready' | 'error';
  readonly reason?: Reason;
  /** Set once a node has taken the build. */
  readonly beatAtMs?: number;
  readonly log: readonly Line[];
}

const ledgerName = (template: string, buildId: string): string => `e2b-build/${template}/${buildId}`;

/** Gives the new build's id. */
export async function openLedger(client: Client, template: string, order: Order): Promise<string> {
  const buildId = randomUUID();
  const name = ledgerName(template, buildId);
  const labels = { 'e2b-build': template };
  await (
    await client.sandbox({ name, labels, image: SCRATCH, cpus: 0.1, memoryMb: 32, lifetimeMs: 60_000 })
  ).stop();
  await client.annotate(name, { order, build: 'waiting' });
  return buildId;
}

export async function readLedger(client: Client, template: string, buildId: string): Promise<BuildRecord> {
  const { annotations } = await client.info(ledgerName(template, buildId)).catch((error: unknown) => {
    throw hasCode(error, 'not-found')
      ? failure('not-found', `Build ${buildId} of ${template} was not found.`)
      : error;
  });
  const log: Line[] = [];
  for (let page = 0; `log${page}` in annotations; page++) log.push(...(annotations[`log${page}`] as Line[]));
  const record = { ...(annotations as Omit<BuildRecord, 'log'>), log };
  const isOpen = record.build === 'waiting' || record.build === 'building';
  if (!isOpen || Date.now() - (record.beatAtMs ?? Infinity) < SILENT_MS) return record;
  const message = 'The node that ran this build was lost. Build again: the finished steps are cached.';
  return { ...record, build: 'error', reason: { message } };
}

/** The one writer of a build's ledger, from its start to `close`. */
export class LedgerWriter {
  readonly #name: string;
  readonly #timer = setInterval(() => this.#tick(), FLUSH_MS).unref();
  #unsent: Record<string, unknown> = {};
  #lines: Line[] = [];
  #pages = 0;
  #logBytes = 0;
  #isCut = false;
  #beatAtMs = 0;
  #flushing: Promise<void> | null = null;

  constructor(
    private readonly client: Client,
    template: string,
    buildId: string,
  ) {
    this.#name = ledgerName(template, buildId);
  }

  begin(): void {
    this.#unsent.build = 'building';
  }

  log(kind: keyof typeof LOG_BYTES, text: string): void {
    const message = clipped(text, LINE_CHARS);
    const sizeBytes = LINE_BYTES + Buffer.byteLength(message);
    if (this.#logBytes + sizeBytes <= LOG_BYTES[kind] && !(kind === 'output' && this.#isCut)) {
      this.#logBytes += sizeBytes;
      this.#lines.push([Date.now(), message]);
    } else if (!this.#isCut) {
      this.#isCut = true;
      this.#lines.push([Date.now(), 'Further output is left out. A step that fails reports its last lines.']);
    }
  }

  /** What a failed flush held goes with the next. */
  async flush(): Promise<void> {
    if (this.#lines.length > 0) this.#unsent[`log${this.#pages++}`] = this.#lines.splice(0);
    const values = { ...this.#unsent, beatAtMs: (this.#beatAtMs = Date.now()) };
    this.#unsent = {};
    try {
      await this.client.annotate(this.#name, values);
    } catch (error) {
      this.#unsent = { ...values, ...this.#unsent };
      throw error;
    }
  }

  /** Null: the build is ready. */
  async close(reason: Reason | null): Promise<void> {
    clearInterval(this.#timer);
    await this.#flushing;
    if (reason) this.#unsent.reason = { ...reason, message: clipped(reason.message, REASON_CHARS) };
    this.#unsent.build = reason ? 'error' : 'ready';
    await this.flush();
  }

  #tick(): void {
    const hasNews = this.#lines.length > 0 || Object.keys(this.#unsent).length > 0;
    if (!hasNews && Date.now() - this.#beatAtMs < BEAT_MS) return;
    this.#flushing ??= this.flush()
      .catch(() => {})
      .finally(() => (this.#flushing = null));
  }
}

/** Keeps both ends, and no half of a surrogate pair. */
function clipped(text: string, chars: number): string {
  const kept = text.length > chars ? `${text.slice(0, chars / 2)} ... ${text.slice(-chars / 2)}` : text;
  return Buffer.from(kept).toString();
}
