// Makes streams and finds out how large they may be.
import type { JetStreamAccountStats, StreamInfo } from '@nats-io/jetstream';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { SLOW_TIMEOUT_MS, hasApiCode, type JetStreamApi } from './api.js';
import { BLOBS_STREAM, type StreamPlan } from './layout.js';

const NAME_IN_USE = 10058;
const STREAM_NOT_FOUND = 10059;
const NO_STORAGE = 10047;

const GiB = 2 ** 30;
/** Clustered servers tell a client their size only if its account has a limit. */
const CLUSTER_BYTES_DEFAULT = 16 * GiB;
const SHARE_OF_STORE = 0.8;

function configOf({ name, subjects, bytesMax }: StreamPlan, replicas: number): object {
  return {
    name,
    subjects,
    storage: 'file',
    retention: 'limits',
    discard: 'new',
    max_bytes: bytesMax,
    max_msgs_per_subject: name === BLOBS_STREAM ? 1 : -1,
    num_replicas: replicas,
    allow_direct: false,
  };
}

async function findStream(api: JetStreamApi, name: string): Promise<StreamInfo | null> {
  try {
    return await api.info(name);
  } catch (error) {
    if (hasApiCode(error, STREAM_NOT_FOUND)) return null;
    throw error;
  }
}

async function configure(api: JetStreamApi, path: string, config: object): Promise<void> {
  try {
    await api.call(path, config, SLOW_TIMEOUT_MS);
  } catch (error) {
    if (hasApiCode(error, NAME_IN_USE)) return;
    if (!hasApiCode(error, NO_STORAGE) && !/insufficient storage/.test(messageOf(error))) throw error;
    throw failure(
      'invalid',
      `NATS has too little room for the journal (${path}: ${messageOf(error)}). ` +
        'Ask for a smaller store, or raise max_file_store on the servers.',
    );
  }
}

/** A stream that an earlier release made may lack some. */
async function withSubjects(api: JetStreamApi, stream: StreamInfo, plan: StreamPlan): Promise<StreamInfo> {
  const { config } = stream;
  const subjects = [...new Set([...config.subjects, ...plan.subjects])];
  if (subjects.length === config.subjects.length) return stream;
  await configure(api, `STREAM.UPDATE.${plan.name}`, { ...config, subjects });
  return api.info(plan.name);
}

/** Creates the stream if it is missing, and gives it once it has a leader. Many nodes may do this at once. */
export async function ensureStream(
  api: JetStreamApi,
  plan: StreamPlan,
  replicas: number,
): Promise<StreamInfo> {
  const found = await findStream(api, plan.name);
  if (found) return withSubjects(api, found, plan);
  api.requester.logger.info({ stream: plan.name, bytesMax: plan.bytesMax, replicas }, 'creating a stream');
  await configure(api, `STREAM.CREATE.${plan.name}`, configOf(plan, replicas));
  return api.info(plan.name);
}

/** Never lowers a limit: the server would drop the oldest messages to meet it. */
export async function growStream(api: JetStreamApi, { config }: StreamInfo, bytesMax: number): Promise<void> {
  const facts = { stream: config.name, bytesMax: config.max_bytes, askedBytes: bytesMax };
  if (bytesMax < config.max_bytes) api.requester.logger.warn(facts, 'a stream keeps its larger size limit');
  if (bytesMax <= config.max_bytes) return;
  api.requester.logger.info(facts, 'raising the size limit of a stream');
  await configure(api, `STREAM.UPDATE.${config.name}`, { ...config, max_bytes: bytesMax });
}

/**
 * A standalone server checks a new stream's size before its name. So asking for `existing` again, at other
 * sizes, finds how much it would grant and changes nothing.
 */
async function probeRoom(api: JetStreamApi, existing: StreamPlan): Promise<number> {
  let [fits, tooLarge] = [existing.bytesMax, 2 ** 20 * GiB];
  while (tooLarge > fits * 1.01) {
    const bytesMax = Math.round(Math.sqrt(fits * tooLarge));
    await api.call(`STREAM.CREATE.${existing.name}`, configOf({ ...existing, bytesMax }, 1)).then(
      () => (fits = bytesMax),
      (error: unknown) => {
        if (hasApiCode(error, NAME_IN_USE)) fits = bytesMax;
        else if (hasApiCode(error, NO_STORAGE)) tooLarge = bytesMax;
        else throw error;
      },
    );
  }
  return fits;
}

/** The size of all streams together, for an operator who named none. */
export async function defaultBytesMax(
  api: JetStreamApi,
  existing: StreamPlan,
  replicas: number,
): Promise<number> {
  const account = await api.call<JetStreamAccountStats>('INFO');
  const tier = account.tiers?.[`R${replicas}` as 'R1'];
  // An account's own limit counts every replica. A tier's counts one.
  const limitBytes = tier ? tier.limits.max_storage : account.limits.max_storage / replicas;
  if (limitBytes > 0) return Math.floor(limitBytes * SHARE_OF_STORE);
  if (api.requester.connection.info?.cluster) return CLUSTER_BYTES_DEFAULT;
  return Math.floor((await probeRoom(api, existing)) * SHARE_OF_STORE);
}
