// The JSON documents of OCI and Docker images. Nothing in them is trusted.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { problemsOf } from '../../../actors/protocol/check.js';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { Job } from './job.js';
import { choosePlatform, hostPlatform, parsePlatform, platformText, sameMachine } from './platform.js';
import type { Settings } from './source.js';

const INDEX_DEPTH = 8;
/** A sandbox has no higher user or group. program/unpack.c has the same bound. */
const ID_MAX = 2 ** 24 - 1;

const digest = z.string().regex(/^sha256:[0-9a-f]{64}$/, 'must be "sha256:" and 64 hex digits');
const text = z.string().regex(/^[^\0]*$/, 'must hold no zero byte');
const platform = z.object({ os: z.string(), architecture: z.string(), variant: z.string().nullish() });

const descriptor = z.object({
  digest,
  size: z.int().nonnegative(),
  mediaType: z.string().nullish(),
  urls: z.array(z.string()).nullish(),
  platform: platform.nullish(),
  annotations: z.record(z.string(), z.string()).nullish(),
});
export type Descriptor = z.infer<typeof descriptor>;

export const indexSchema = z.object({ manifests: z.array(descriptor) });
const manifestSchema = z.object({ config: descriptor, layers: z.array(descriptor) });

const configSchema = z.object({
  os: z.string().nullish(),
  architecture: z.string().nullish(),
  rootfs: z.object({ diff_ids: z.array(digest).min(1, 'must name a layer') }),
  config: z
    .object({
      Env: z.array(text).nullish(),
      User: text.max(LIMITS.nameChars).nullish(),
      WorkingDir: text.max(LIMITS.pathBytes).nullish(),
    })
    .nullish(),
});

const digestOfDocument = (bytes: Buffer): string =>
  `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

export function parseDocument<T>(what: string, schema: z.ZodType<T>, bytes: Buffer): T {
  let value: unknown;
  try {
    value = JSON.parse(bytes.toString());
  } catch (error) {
    throw failure('invalid', `Its ${what} is not JSON (${messageOf(error)}).`);
  }
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw failure('invalid', `Its ${what} is malformed: ${problemsOf(parsed.error).slice(0, 3).join('; ')}.`);
}

export function verified(what: string, bytes: Buffer, expected: string): Buffer {
  if (digestOfDocument(bytes) === expected) return bytes;
  throw failure('invalid', `Its ${what} is damaged: it does not have the digest ${expected}.`);
}

const wantedPlatform = (job: Job): z.infer<typeof platform> =>
  job.platform ? parsePlatform(job.platform) : hostPlatform();

export interface Manifest {
  readonly digest: string;
  readonly config: Descriptor;
  readonly layers: readonly Descriptor[];
}

/** Follows indexes from the document `first` to the manifest for the job's platform. */
export async function findManifest(
  job: Job,
  first: Buffer,
  read: (digest: string) => Promise<Buffer>,
): Promise<Manifest> {
  for (let bytes = first, depth = 0; depth < INDEX_DEPTH; depth++) {
    const document = parseDocument('manifest', z.record(z.string(), z.unknown()), bytes);
    if (document.schemaVersion === 1) {
      throw failure(
        'unsupported',
        'It is in Docker\'s retired schema 1. Convert it with "skopeo copy --format oci".',
      );
    }
    if (document.manifests) {
      const { digest } = choosePlatform(
        parseDocument('index', indexSchema, bytes).manifests,
        wantedPlatform(job),
      );
      bytes = verified('manifest', await read(digest), digest);
      continue;
    }
    const manifest = parseDocument('manifest', manifestSchema, bytes);
    // skopeo would go to such an address, whatever the node's list of registries says.
    if ([manifest.config, ...manifest.layers].some(({ urls }) => urls?.length)) {
      throw failure('unsupported', 'It has layers that are kept at other addresses, which are not fetched.');
    }
    const odd = manifest.layers.find(({ mediaType }) => !/\btar([.+](gzip|zstd))?$/.test(mediaType ?? 'tar'));
    if (odd) throw failure('unsupported', `It is no plain container image: a layer is ${odd.mediaType}.`);
    return { ...manifest, digest: digestOfDocument(bytes) };
  }
  throw failure('invalid', `Its indexes nest more than ${INDEX_DEPTH} deep.`);
}

/** `layerCount` is what the manifest lists. */
export function parseConfig(
  job: Job,
  bytes: Buffer,
  layerCount: number,
): { ids: string[]; settings: Settings } {
  const { os, architecture, rootfs, config } = parseDocument('configuration', configSchema, bytes);
  const wanted = wantedPlatform(job);
  const own = { os: os || wanted.os, architecture: architecture || wanted.architecture };
  if (!sameMachine(own, wanted)) {
    const move = own.os === 'linux' ? ' To import it for other nodes, name its platform.' : '';
    throw failure('unsupported', `It is for ${platformText(own)}, not ${platformText(wanted)}.${move}`);
  }
  const ids = rootfs.diff_ids;
  if (ids.length !== layerCount) {
    throw failure('invalid', `Its manifest lists ${layerCount} layers, and its configuration ${ids.length}.`);
  }
  if (ids.length > LIMITS.layers) {
    throw failure(
      'unsupported',
      `It has ${ids.length} layers; at most ${LIMITS.layers} can be stacked. Merge some.`,
    );
  }
  const variables = (config?.Env ?? []).filter((entry) => entry.indexOf('=') > 0);
  if (Buffer.byteLength(variables.join('')) > LIMITS.envBytes) {
    throw failure('unsupported', `Its variables take more than ${LIMITS.envBytes} bytes.`);
  }
  if (variables.some((entry) => entry.startsWith('__proto__='))) {
    throw failure('unsupported', 'It has a variable named "__proto__", which cannot be stored.');
  }
  const env = Object.fromEntries(
    variables.map((entry) => [entry.slice(0, entry.indexOf('=')), entry.slice(entry.indexOf('=') + 1)]),
  );
  const user = config?.User || 'root';
  if (user.split(':').some((part) => /^\d+$/.test(part) && Number(part) > ID_MAX)) {
    throw failure('unsupported', `Its USER is ${user}, and a sandbox has no id above ${ID_MAX}.`);
  }
  const workdir = (config?.WorkingDir ?? '').replace(/^\/?/, '/');
  return { ids, settings: { env, user, workdir } };
}
