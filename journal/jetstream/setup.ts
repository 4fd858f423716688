// Sets a cluster's streams up, or joins what another node set up. Every step may be repeated, by many at once.
import { randomBytes } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { JetStreamApiError } from '@nats-io/jetstream';
import { z } from 'zod';
import { NoReply } from '../../actors/ports/bus.js';
import { check } from '../../actors/protocol/check.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import { CLUSTER_VERSION_MIN, isAtLeast } from '../nats/version.js';
import { hasApiCode, type JetStreamApi } from './api.js';
import { LIMIT_UNIT_BYTES, SETUP_STREAM, SETUP_SUBJECT, planStreams } from './layout.js';
import { defaultBytesMax, ensureStream, growStream } from './streams.js';

const SETUP_PLAN = { name: SETUP_STREAM, subjects: [SETUP_SUBJECT], bytesMax: 64 * 1024 };
const STANDALONE_VERSION_MIN = '2.9.0';
const NOT_ENABLED = [10039, 10076];
/** Too few peers as yet, no leader as yet, a stream that is not yet known everywhere, or one that is offline. */
const NOT_READY = [10005, 10008, 10023, 10059, 10118];

export const layoutRequest = z.object({
  replicas: z.int().min(1).max(5).optional(),
  shardCount: z.int().min(1).max(1024).optional(),
  /** For all streams together, on each replica. It can be raised later, and never lowered. */
  bytesMax: z
    .int()
    .min(2 ** 20)
    .optional(),
});
export type LayoutRequest = z.infer<typeof layoutRequest>;

const setupRecord = z.object({
  format: z.literal(1, 'was written by a newer Rollbox; upgrade this node'),
  clusterId: z.string(),
  shardCount: z.int(),
  replicas: z.int(),
  bytesMax: z.number(),
  /** Absent from an older release's record, until a node adds it. */
  secret: z.string().optional(),
});
export type SetupRecord = Required<z.infer<typeof setupRecord>>;

const newSecret = (): string => randomBytes(32).toString('hex');

/** Throws unless this server can keep the journal's promises. */
export function checkServer(version: string, clustered: boolean, replicas: number): void {
  if ((clustered || replicas > 1) && !isAtLeast(version, CLUSTER_VERSION_MIN)) {
    throw failure(
      'unsupported',
      `nats-server ${version} is unsafe in a cluster: it can store both of two racing appends, so a step could ` +
        `run twice. Upgrade every server to ${CLUSTER_VERSION_MIN} or later, or use one standalone server.`,
    );
  }
  if (!isAtLeast(version, STANDALONE_VERSION_MIN)) {
    throw failure(
      'unsupported',
      `nats-server ${version} is too old. Use ${STANDALONE_VERSION_MIN} or later.`,
    );
  }
  if (replicas > 1 && !clustered) {
    throw failure('invalid', `${replicas} replicas need a NATS cluster, and this server stands alone.`);
  }
}

function checkAgreement(what: string, recorded: number, asked: number | undefined): void {
  if (asked === undefined || asked === recorded) return;
  throw failure(
    'invalid',
    `This cluster was set up with ${what} ${recorded}, and this node asks for ${asked}. ` +
      'That is fixed at the first start: leave the setting out, or use an empty NATS store.',
  );
}

/** The first node's conditional append decides. */
async function agree(api: JetStreamApi, asked: LayoutRequest, clustered: boolean): Promise<SetupRecord> {
  const { config } = await ensureStream(api, SETUP_PLAN, asked.replicas ?? (clustered ? 3 : 1));
  const replicas = config.num_replicas;
  let message = await api.last(SETUP_STREAM, SETUP_SUBJECT);
  if (!message) {
    const proposal: SetupRecord = {
      format: 1,
      clusterId: randomBytes(12).toString('hex'),
      secret: newSecret(),
      shardCount: asked.shardCount ?? (replicas > 1 ? 16 : 4),
      replicas,
      bytesMax: asked.bytesMax ?? (await defaultBytesMax(api, SETUP_PLAN, replicas)),
    };
    await api.store(SETUP_SUBJECT, encode(proposal), 0, LIMIT_UNIT_BYTES);
    message = await api.last(SETUP_STREAM, SETUP_SUBJECT);
  }
  if (!message) throw failure('unavailable', 'Another node is setting the cluster up.');
  const { secret, ...record } = check(setupRecord, decode(message.data), 'set-up record');
  if (secret) return { ...record, secret };
  await api.store(
    SETUP_SUBJECT,
    encode({ ...record, secret: newSecret() }),
    message.sequence,
    LIMIT_UNIT_BYTES,
  );
  return agree(api, asked, clustered);
}

async function setUpOnce(api: JetStreamApi, asked: LayoutRequest, clustered: boolean): Promise<SetupRecord> {
  // Without a leader this is refused at once, where other requests would wait out their time.
  await api.call('INFO');
  const record = await agree(api, asked, clustered);
  checkAgreement('a shard count of', record.shardCount, asked.shardCount);
  checkAgreement('a replica count of', record.replicas, asked.replicas);
  for (const plan of planStreams(record.shardCount, asked.bytesMax ?? record.bytesMax)) {
    const stream = await ensureStream(api, plan, record.replicas);
    if (asked.bytesMax !== undefined) await growStream(api, stream, plan.bytesMax);
  }
  return record;
}

/** Throws what waiting cannot cure. */
function rethrowIfLasting(error: unknown, clustered: boolean): void {
  const reason = error instanceof NoReply ? error.reason : null;
  if (hasApiCode(error, ...NOT_ENABLED) || (reason === 'no-responders' && !clustered)) {
    throw failure(
      'unsupported',
      'JetStream is off on this NATS server or account. Start the server with -js.',
    );
  }
  if (reason === 'denied') {
    throw failure('denied', `NATS does not let this user act as a node: ${messageOf(error)}.`);
  }
  if (reason || hasCode(error, 'unavailable') || hasApiCode(error, ...NOT_READY)) return;
  if (!(error instanceof JetStreamApiError)) throw error;
  throw failure('unsupported', `JetStream refused to set the journal up: ${error.message} (${error.code}).`);
}

/** Waits for as long as the cluster has no leader or too few servers. */
export async function setUp(api: JetStreamApi, asked: LayoutRequest): Promise<SetupRecord> {
  const { connection, logger } = api.requester;
  const clustered = Boolean(connection.info?.cluster);
  checkServer(connection.info?.version ?? 'of unknown version', clustered, asked.replicas ?? 1);
  for (let loggedAtMs = -Infinity; ; await delay(200)) {
    try {
      return await setUpOnce(api, asked, clustered);
    } catch (error) {
      rethrowIfLasting(error, clustered);
      if (connection.isClosed()) throw error;
      if (performance.now() - loggedAtMs < 5000) continue;
      loggedAtMs = performance.now();
      logger.warn({ problem: messageOf(error) }, 'waiting for JetStream to have a leader and enough servers');
    }
  }
}
