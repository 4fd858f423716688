// An OpenAI-compatible chat server, shared by all the rollouts of a run: when to wait for it, and when to give up.
import { setTimeout as sleep } from 'node:timers/promises';
import type { z } from 'zod';
import { errorFrom, failure, type Blame, type RollboxError } from '../../../../actors/protocol/errors.js';
import { showDuration } from '../../values.js';
import { completion, modelList, readAnswer, type Completion, type Reading } from './answers.js';
import { exchange, REPLY_MB_MAX } from './exchange.js';

export const KEY_VARIABLE = 'ROLLBOX_MODEL_KEY';
/** A server that has never answered is more likely a wrong URL than an outage. */
const FIRST_WAIT_MS = 5000;
const WAIT_MS = 30 * 60_000;
const PAUSE_MS = { first: 200, most: 10_000, asked: 60_000 };
const REMIND_MS = 60_000;
const TRIES = 4;
/** Each rollout that fails keeps its sandbox, so a server that fails them all must not be given them all. */
const FAILED_TASKS_MAX = 10;

export interface ServerOptions {
  /** What comes before /chat/completions. */
  readonly url: URL;
  readonly key: string | null;
  readonly waitMs: number | undefined;
  readonly timeoutMs: number;
  readonly say: (message: string) => void;
}

export type Reply = Completion | { readonly overflow: string; readonly choices?: undefined };

/** Retryable, so that the sandbox is kept and the same job goes on from the same turn. */
export function modelFailure(code: string, blame: Exclude<Blame, 'workload'>, message: string): RollboxError {
  return errorFrom({ code, blame, retryable: true, message });
}

export class ModelServer {
  /** Once set, no request is sent any more. */
  givenUp: RollboxError | null = null;
  private readonly title: string;
  private hasAnswered = false;
  private outage: { readonly sinceMs: number; announced: boolean } | null = null;
  private saidAtMs = -Infinity;
  private warnedOfLogprobs = false;
  /** Since the last good reply. */
  private readonly failedTasks = new Set<string>();

  constructor(private readonly options: ServerOptions) {
    this.title = `The model server at ${options.url.origin}${options.url.pathname}`;
  }

  /** The name of the one model that it serves. */
  async onlyModel(): Promise<string> {
    const reading = await this.ask('models', null, modelList);
    const names = 'value' in reading ? reading.value.data.map(({ id }) => id) : [];
    if (names[0] !== undefined && names.length === 1) return names[0];
    const found =
      'value' in reading
        ? `serves ${names.length} models: ${JSON.stringify(names.slice(0, 10))}`
        : `does not list its models (${reading.cause}). Check --model`;
    throw failure('invalid', `${this.title} ${found}. Name the model with --model-name.`);
  }

  async complete(request: Record<string, unknown>, task: string): Promise<Reply> {
    const reading = await this.ask('chat/completions', request, completion);
    if ('value' in reading) {
      this.failedTasks.clear();
      if (request.logprobs && !reading.value.choices[0].logprobs && !this.warnedOfLogprobs) {
        this.warnedOfLogprobs = true;
        this.options.say(`${this.title} gives no log-probabilities. Its replies are recorded without them.`);
      }
      return reading.value;
    }
    const { trouble, cause } = reading;
    if (trouble === 'overflow') return { overflow: cause };
    if (trouble === 'misdirected') {
      const advice = 'Check --model, which usually ends in /v1, and --model-name';
      this.giveUp('model-refused', 'caller', `has no such path or model (${cause}). ${advice}.`);
    }
    throw this.failed(
      task,
      trouble === 'rejected'
        ? modelFailure('model-refused', 'caller', `${this.title} refused the request (${cause}).`)
        : modelFailure('model-error', 'platform', `${this.title} gave no usable reply (${cause}).`),
    );
  }

  /** Counts an error of one rollout against the server, and returns it. */
  failed(task: string, error: RollboxError): RollboxError {
    if (this.failedTasks.add(task).size >= FAILED_TASKS_MAX) {
      const message = `${FAILED_TASKS_MAX} tasks in a row got no reply. The last: ${error.message}`;
      this.givenUp ??= errorFrom({ ...error.toJSON(), message });
    }
    return error;
  }

  private giveUp(code: string, blame: 'caller' | 'platform', what: string): never {
    this.givenUp ??= modelFailure(code, blame, `${this.title} ${what}`);
    throw this.givenUp;
  }

  private async ask<T>(path: string, body: object | null, shape: z.ZodType<T>): Promise<Reading<T>> {
    const { key, timeoutMs } = this.options;
    const url = new URL(this.options.url);
    url.pathname += `/${path}`;
    let awaySinceMs: number | undefined;
    for (let tries = 0, pauseMs = PAUSE_MS.first; ; pauseMs = Math.min(2 * pauseMs, PAUSE_MS.most)) {
      if (this.givenUp) throw this.givenUp;
      const sentAtMs = performance.now();
      const got = await exchange(url, key, body, timeoutMs);
      let reading: Reading<T>;
      if (got.kind === 'answer') reading = readAnswer(got, shape, key);
      else if (got.kind === 'unreachable') reading = { trouble: 'away', cause: got.cause };
      else if (got.kind === 'oversized') return { trouble: 'broken', cause: `over ${REPLY_MB_MAX} MiB` };
      else reading = { trouble: 'broken', cause: `none in ${showDuration(timeoutMs)}, the --model-timeout` };
      this.hasAnswered ||= got.kind === 'answer';

      // At random, so that the rollouts do not all come back at once.
      let restMs = pauseMs * (0.5 + Math.random() / 2);
      if ('trouble' in reading && reading.trouble === 'away') {
        const nowMs = performance.now();
        awaySinceMs ??= nowMs;
        this.noteAway(reading.cause, nowMs);
        // A request that is turned away while others are served fails alone.
        const leftMs = this.waitMs - (nowMs - awaySinceMs);
        if (leftMs <= 0) return reading;
        const askedMs = got.kind === 'answer' ? Math.min(got.retryAfterMs, PAUSE_MS.asked) : 0;
        restMs = Math.min(leftMs, Math.max(restMs, askedMs));
      } else {
        if (got.kind === 'answer') this.noteBack(sentAtMs);
        if ('value' in reading) return reading;
        if (reading.trouble === 'denied') {
          const what = key ? `refused the key in ${KEY_VARIABLE}` : `wants a key. Set ${KEY_VARIABLE}`;
          this.giveUp('model-refused', 'caller', `${what} (${reading.cause}).`);
        }
        if (reading.trouble !== 'broken' || ++tries === TRIES) return reading;
      }
      await sleep(restMs);
    }
  }

  private get waitMs(): number {
    return this.options.waitMs ?? (this.hasAnswered ? WAIT_MS : FIRST_WAIT_MS);
  }

  private noteAway(cause: string, nowMs: number): void {
    const { waitMs } = this;
    const outage = (this.outage ??= { sinceMs: nowMs, announced: false });
    if (nowMs - outage.sinceMs >= waitMs) {
      const what = `has been away for ${showDuration(waitMs)} (${cause}).`;
      if (this.hasAnswered) this.giveUp('model-unavailable', 'platform', what);
      const advice = 'Check --model. To wait for a server that is starting, add --model-wait 30m.';
      this.giveUp('model-unavailable', 'caller', `does not answer (${cause}). ${advice}`);
    }
    // By the clock and not by the outage, since a server that limits our rate comes and goes all the time.
    if (nowMs - this.saidAtMs >= REMIND_MS) {
      this.saidAtMs = nowMs;
      outage.announced = true;
      const left = showDuration(waitMs - (nowMs - outage.sinceMs));
      this.options.say(`${this.title} is away (${cause}). Waiting for up to ${left}.`);
    }
  }

  private noteBack(sentAtMs: number): void {
    if (!this.outage || sentAtMs < this.outage.sinceMs) return;
    if (this.outage.announced) this.options.say(`${this.title} is back.`);
    this.outage = null;
  }
}
