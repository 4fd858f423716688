// SandboxFusion's API on calls. Its clients send no header of ours, so the path carries the credential and the image.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { CALL_LIMITS } from '../../../actors/protocol/calls.js';
import { heldBodyOf, parseJson, whole } from '../body.js';
import { describe, HttpError, statusOf, type ErrorForm } from '../errors.js';
import { sendJson, type Exchange, type Handler, type Service } from '../exchange.js';
import { tokenOf } from '../keys.js';
import { isCallersFault, Judge, Trial } from './judge.js';
import { replyOf, runOf } from './wire.js';

const BASES = ['/fusion/:key', '/fusion/:key/image/:image'];
const VOUCH_MS = 2000;

const judge = new Judge();

/** A stranger is refused before its body is read. If NATS cannot say who it is, the trial asks again. */
async function refuseStranger(exchange: Exchange, token: string): Promise<void> {
  const vouched = exchange.clientFor(token).catch((error: unknown) => {
    if (isCallersFault(error)) throw error;
  });
  await Promise.race([vouched, sleep(VOUCH_MS, null, { signal: exchange.signal })]);
}

const runCode: Handler = async (exchange) => {
  const arrivedAtMs = performance.now();
  const { response, params, url } = exchange;
  const token = tokenOf(params.key ?? '');
  await refuseStranger(exchange, token);
  const body = await whole(heldBodyOf(exchange, CALL_LIMITS.requestBytes));
  const { call, answerWithinMs } = runOf(parseJson(body, z.unknown()), params.image ?? null);
  const begin = (): Trial => {
    const trial = new Trial(async (signal) => (await exchange.clientFor(token)).call({ ...call, signal }));
    exchange.outlast(trial.ended);
    return trial;
  };
  const digest = createHash('sha256').update(`${url.pathname}\n`).update(body).digest('hex');
  const leftMs = answerWithinMs - (performance.now() - arrivedAtMs);
  const verdict = await judge.decide(digest, begin, leftMs, exchange.signal);
  if ('result' in verdict) return sendJson(response, 200, replyOf(verdict.result));
  exchange.logger.warn({ setback: verdict.late }, 'answered 504 to /run_code');
  const message = `Rollbox has no result for this program yet. Send the same request again. ${verdict.late}`;
  throw new HttpError(504, message, { 'rollbox-blame': 'platform' });
};

/** It asks a node, since a client is kept for a while after its credential's end. */
const ping: Handler = async (exchange) => {
  const client = await exchange.clientFor(tokenOf(exchange.params.key ?? ''));
  await client.status({ signal: exchange.signal });
  sendJson(exchange.response, 200, 'pong');
};

/** FastAPI's form. 504 is the only status that verl does not score as a wrong answer. */
const errorForm: ErrorForm = (error) => {
  const { message, headers } = describe(error);
  const isOurs = !(error instanceof HttpError) && !isCallersFault(error);
  return { status: isOurs ? 504 : statusOf(error), body: { detail: message }, headers };
};

export const sandboxFusion: Service = {
  claims: (_request, { pathname }) => /^\/(fusion\/|run_code$|v1\/ping$)/.test(pathname),
  errorForm,
  routes: {
    ...Object.fromEntries(BASES.map((base) => [`POST ${base}/run_code`, runCode])),
    ...Object.fromEntries(BASES.map((base) => [`GET ${base}/v1/ping`, ping])),

    async '*'(exchange) {
      const [, key] = /^\/fusion\/([^/]+)\//.exec(exchange.url.pathname) ?? [];
      if (!key)
        throw new HttpError(401, 'The URL has no credential. Use the SANDBOX_FUSION_URL of "rollbox env".');
      await exchange.clientFor(tokenOf(key));
      throw new HttpError(501, "Of SandboxFusion's API, Rollbox serves POST /run_code and GET /v1/ping.");
    },
  },
};
