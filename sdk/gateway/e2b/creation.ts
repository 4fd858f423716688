// Creating an E2B sandbox.
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { sha256 } from '../../../actors/protocol/codec.js';
import { hasCode } from '../../../actors/protocol/errors.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { SandboxOptions } from '../../../actors/protocol/options.js';
import type { Client } from '../../client/client.js';
import { digestOf } from '../../client/digest.js';
import type { Sandbox } from '../../client/sandbox.js';
import { readJson } from '../body.js';
import { describe, HttpError } from '../errors.js';
import { headerOf, sendJson, type Exchange, type Handler } from '../exchange.js';
import { findTemplate, startTemplate } from '../templates/index.js';
import { callerOf } from './access.js';
import { refuseUnsupported, strings, timeoutOrDefaultMs } from './fields.js';
import { extrasOf, LABELS } from './labels.js';
import { creationNetwork, rulesFor } from './network.js';
import { findSnapshot } from './snapshots.js';
import { connection } from './views.js';

const ID_BYTES = 10;
/** For a template's start and ready commands. */
const START_ALLOWANCE_MS = 120_000;
/** Set once the sandbox that an Idempotency-Key names is ready for use. */
const SETTLED = 'e2bCreated';

const creation = z.object({
  templateID: z.string().min(1).max(LIMITS.nameChars).default('base'),
  timeout: timeoutOrDefaultMs,
  metadata: strings,
  envVars: strings,
  autoPause: z.boolean().nullish(),
  autoPauseMemory: z.boolean().nullish(),
  autoResume: z.object({ enabled: z.boolean() }).nullish(),
  allow_internet_access: z.boolean().nullish(),
  network: creationNetwork.nullish(),
  volumeMounts: z.unknown().optional(),
  mcp: z.unknown().optional(),
  iam: z.unknown().optional(),
});
type Creation = z.infer<typeof creation>;

/** One label of a host name. */
export const newSandboxId = (): string => `i${randomBytes(ID_BYTES).toString('hex')}`;

interface Source {
  readonly options: Pick<SandboxOptions, 'image' | 'cpus' | 'memoryMb' | 'backend'>;
  /** Runs in the new sandbox before its caller hears of it. */
  readonly start?: (box: Sandbox, signal: AbortSignal | null) => Promise<void>;
}

/** A template, else a snapshot, else one of our images. */
async function sourceOf(client: Client, reference: string): Promise<Source> {
  const template = await findTemplate(client, reference);
  if (template) {
    const { image, cpus, memoryMb, startCommand, readyCommand } = template;
    const start: Source['start'] = (box, signal) => startTemplate(box, template, signal);
    return { options: { image, cpus, memoryMb }, start: startCommand || readyCommand ? start : undefined };
  }
  const snapshot = await findSnapshot(client, reference);
  if (snapshot || reference !== 'base') return { options: snapshot ?? { image: reference } };
  // E2B's "base" runs commands as this user, and ours as root.
  const settings = { user: 'user', workdir: '/home/user' };
  return { options: { image: (await client.images.define({ from: 'base', settings })).id } };
}

async function open(
  exchange: Exchange,
  client: Client,
  name: string,
  asked: Creation,
  digest: string | null,
): Promise<Sandbox> {
  const metadata = asked.metadata ?? {};
  const extras = extrasOf(metadata);
  const source = await sourceOf(client, asked.templateID);
  const options = { ...source.options, ...extras };
  const rules = rulesFor(exchange, asked.network ?? {}, asked.allow_internet_access);
  // Starting takes none of the caller's time.
  const deadlineMs = Math.min(asked.timeout + (source.start ? START_ALLOWANCE_MS : 0), LIMITS.durationMs);
  // Not abandoned when the caller hangs up: nobody could stop what came of it.
  const box = await client.sandbox({
    ...options,
    name,
    ifExists: 'fail',
    env: asked.envVars,
    // A container can get its link later. A VM needs the card from the start.
    network: rules.allow.length > 0 || (options.backend ?? 'container') !== 'container' ? rules : null,
    deadlineMs,
    onDeadline: asked.autoPause ? 'pause' : 'stop',
    idleTimeoutMs: LIMITS.durationMs,
    pausedTimeoutMs: LIMITS.durationMs,
    labels: {
      ...metadata,
      [LABELS.api]: 'e2b',
      [LABELS.template]: asked.templateID,
      ...(asked.autoResume?.enabled && { [LABELS.autoResume]: 'true' }),
      ...(digest && { [LABELS.request]: digest }),
    },
  });
  // With a key, the caller can still get it by asking again.
  const signal = digest ? null : exchange.signal;
  try {
    if (source.start) {
      await source.start(box, signal);
      await box.setDeadline(asked.timeout);
    }
    signal?.throwIfAborted();
    if (digest) await client.annotate(name, { [SETTLED]: true });
    return box;
  } catch (error) {
    await box.stop();
    throw error;
  }
}

function conflict(status: number, code: string, message: string): HttpError {
  return new HttpError(status, message, {}, { error_code: code });
}

/** The sandbox that an earlier request with this key made. */
async function repeated(
  client: Client,
  name: string,
  digest: string,
): Promise<Pick<Sandbox, 'name' | 'id' | 'node'>> {
  const info = await client.info(name);
  if (info.labels[LABELS.request] !== digest) {
    throw conflict(
      409,
      'idempotency_request_mismatch',
      'This Idempotency-Key came with another request before.',
    );
  }
  if (info.annotations[SETTLED]) return info;
  if (info.endedAtMs === null && Date.now() - info.createdAtMs < START_ALLOWANCE_MS) {
    throw conflict(
      409,
      'idempotency_in_progress',
      'The first request with this Idempotency-Key is under way.',
    );
  }
  const message = 'The first request with this Idempotency-Key did not finish. Use another key.';
  throw conflict(422, 'idempotency_outcome_unknown', message);
}

/** E2B's clients send a request again after a 503, and would then get a second sandbox, or a second fork. */
export function neverRetried(error: unknown): never {
  if (!hasCode(error, 'unavailable')) throw error;
  const { message, headers } = describe(error);
  throw new HttpError(500, message, headers);
}

export const create: Handler = async (exchange) => {
  const { client, token } = await callerOf(exchange);
  const asked = await readJson(exchange.request, creation);
  const { volumeMounts, mcp, iam, autoPause, autoPauseMemory } = asked;
  refuseUnsupported({
    volumeMounts,
    mcp,
    iam,
    'pausing on a time-out without memory': autoPause && autoPauseMemory === false,
  });

  const key = headerOf(exchange.request, 'idempotency-key');
  if (key && key.length > 255) throw new HttpError(400, 'An Idempotency-Key has at most 255 characters.');
  // The name is the lock. Sealed, so that knowing the key does not tell the id.
  const name = key
    ? `i${sha256(exchange.sealer.seal('idempotency', key)).slice(0, 2 * ID_BYTES)}`
    : newSandboxId();
  const digest = key && digestOf(asked);
  const box = await open(exchange, client, name, asked, digest).catch((error: unknown) =>
    digest && hasCode(error, 'already-exists') ? repeated(client, name, digest) : neverRetried(error),
  );
  sendJson(exchange.response, 201, connection(exchange, token, box, asked.templateID));
};
