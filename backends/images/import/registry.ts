// An image in a registry, by way of skopeo.
import { mkdir, readdir, rm, stat, statfs, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { failure } from '../../../actors/protocol/errors.js';
import { runTool, unlessMissing } from '../../host/tools.js';
import { hexOf } from '../store.js';
import { type Child, start } from './children.js';
import type { Job } from './job.js';
import { type Descriptor, findManifest, parseConfig, verified } from './manifests.js';
import { REGISTRY_PREFIX, type Reference, isLoopback } from './reference.js';
import type { Source } from './source.js';
import { decompressed } from './streams.js';

const LOOK_MS = 1000;
const RETRIES = '--retry-times=2';
/** skopeo keeps a cache of its own, which a limit on the size of files must leave room for. */
const CACHE_BYTES = 256 * 1024 ** 2;

const megabytes = (bytes: number): string => `${(bytes / 1e6).toFixed(1)} MB`;

function refusalOf(complaint: string): Error {
  const cause = (/.*level=fatal msg="(.*)"/s.exec(complaint)?.[1] ?? complaint).replaceAll('\\"', '"');
  if (
    /unauthorized|authentication required|denied|forbidden|invalid username|status.{0,20} 40[13]\b/i.test(
      cause,
    )
  ) {
    return failure('denied', `The registry refused access. Check the name and the credentials. (${cause})`);
  }
  if (/(manifest|name|blob) unknown|not found/i.test(cause)) {
    return failure('not-found', `The registry does not have it. Check the name and the tag. (${cause})`);
  }
  if (/digest did not match|does not match.*digest|size mismatch|file too large|SIGXFSZ/i.test(cause)) {
    return failure('invalid', `The registry's copy is damaged. Push the image again. (${cause})`);
  }
  if (/HTTP response to HTTPS|x509:/.test(cause)) {
    const move =
      'Trust its certificate in /etc/containers/certs.d, or use "rollbox image import --insecure".';
    return failure('denied', `The registry has no TLS that this machine trusts. ${move} (${cause})`);
  }
  return failure('unavailable', `The registry could not be read. Try again. (${cause})`);
}

async function outcomeOf(child: Child): Promise<Buffer> {
  const [output, { code, complaint }] = await Promise.all([buffer(child.process.stdout!), child.ended]);
  if (code === 0) return output;
  throw /did not start|failed to execute/.test(complaint) ? new Error(complaint) : refusalOf(complaint);
}

/** Credentials go in a file that only this job's namespace has, and never to a disk. */
async function authFlags(job: Job, registry: string): Promise<string[]> {
  if (!job.credentials) {
    if (!job.authFile) return [];
    if (await unlessMissing(stat(job.authFile))) return [`--authfile=${job.authFile}`];
    throw failure('not-found', `There is no auth file ${job.authFile}.`);
  }
  const [folder, { username, password }] = [join(job.folder, 'secret'), job.credentials];
  await mkdir(folder);
  await runTool('mount', ['-t', 'ramfs', '-o', 'mode=0700', 'ramfs', folder]);
  const auth = Buffer.from(`${username}:${password}`).toString('base64');
  await writeFile(join(folder, 'auth.json'), JSON.stringify({ auths: { [registry]: { auth } } }));
  return [`--authfile=${join(folder, 'auth.json')}`];
}

async function bytesIn(folder: string): Promise<number> {
  let total = 0;
  for (const name of await readdir(folder, { recursive: true })) {
    const about = await unlessMissing(stat(join(folder, name)));
    if (about?.isFile()) total += about.size;
  }
  return total;
}

/** Reports the growth of `folder` until the child ends, and ends one that has stalled. */
async function watchDownload(
  job: Job,
  child: Child,
  folder: string,
  before: number,
  total: number,
): Promise<void> {
  let [last, quietMs] = [before, 0];
  const look = async (): Promise<void> => {
    const now = await bytesIn(folder);
    quietMs = now === last ? quietMs + LOOK_MS : 0;
    if (now !== last)
      job.say(`Downloaded ${megabytes(Math.min(now - before, total))} of ${megabytes(total)}`);
    last = now;
    if (quietMs >= job.limits.silenceMs) child.process.kill('SIGKILL');
  };
  const timer = setInterval(() => void look().catch(() => {}), LOOK_MS);
  try {
    await outcomeOf(child);
  } catch (error) {
    throw child.process.killed ? failure('unavailable', 'The registry stopped sending. Try again.') : error;
  } finally {
    clearInterval(timer);
  }
}

export async function openRegistry(job: Job, reference: Reference): Promise<Source> {
  const { registry, repository, tag, digest } = reference;
  const address = `${REGISTRY_PREFIX}${registry}/${repository}`;
  const auth = await authFlags(job, registry);
  const verify = `tls-verify=${!job.insecure && !isLoopback(registry)}`;
  const inspect = (version: string, ...flags: string[]): Promise<Buffer> => {
    const args = ['inspect', '--raw', RETRIES, `--${verify}`, ...auth, ...flags, address + version];
    return outcomeOf(start('skopeo', [`--command-timeout=${job.limits.silenceMs}ms`, ...args]));
  };

  job.say(`Asking ${registry}`);
  const first = digest ? verified('manifest', await inspect(`@${digest}`), digest) : await inspect(`:${tag}`);
  const manifest = await findManifest(job, first, (digest) => inspect(`@${digest}`));
  // From here on a tag that moves changes nothing.
  const pinned = `@${manifest.digest}`;
  const config = verified('configuration', await inspect(pinned, '--config'), manifest.config.digest);
  const { ids, settings } = parseConfig(job, config, manifest.layers.length);

  const layout = join(job.folder, 'download');
  const pathOf = (blob: Descriptor): string => join(layout, 'blobs/sha256', hexOf(blob.digest));
  const layers = manifest.layers.map((blob, index) => ({
    id: ids[index]!,
    blob,
    open: () => decompressed(pathOf(blob)),
  }));
  const present = new Set<string>();

  async function download(blobs: readonly Descriptor[]): Promise<number> {
    const total = blobs.reduce((sum, { size }) => sum + size, 0);
    const largest = Math.max(...blobs.map(({ size }) => size));
    if (blobs.some(({ size }) => size > job.limits.layerBytes)) {
      throw failure('invalid', `A layer has more than ${job.limits.layerBytes} bytes.`);
    }
    const { bavail, bsize } = await statfs(job.folder);
    if (2 * total > bavail * bsize) {
      throw failure('store-full', `No room in ${job.folder} to unpack ${megabytes(total)}. Free some.`);
    }
    // skopeo copies whole images, apart from the blobs that the target has. Empty files stand for the unwanted ones.
    await mkdir(join(layout, 'blobs/sha256'), { recursive: true });
    for (const blob of manifest.layers) await writeFile(pathOf(blob), '', { flag: 'a' });
    for (const blob of blobs) await rm(pathOf(blob));

    job.say(`Downloading ${blobs.length} of ${layers.length} layers, ${megabytes(total)}`);
    const before = await bytesIn(layout);
    // A blob's digest is checked only at its end, so the kernel stops one that has none.
    const child = start(
      'prlimit',
      [
        ...[
          `--fsize=${largest + CACHE_BYTES}`,
          'skopeo',
          'copy',
          '--quiet',
          RETRIES,
          `--src-${verify}`,
          ...auth,
        ],
        ...[
          '--remove-signatures',
          '--dest-oci-accept-uncompressed-layers',
          address + pinned,
          'oci:download:image',
        ],
      ],
      'pipe',
      job.folder,
    );
    await watchDownload(job, child, layout, before, total);
    for (const blob of blobs) present.add(blob.digest);
    return total;
  }

  return {
    name: job.source.replace(REGISTRY_PREFIX, ''),
    settings,
    layers,
    async download(wanted) {
      const missing = layers.filter((layer) => wanted.includes(layer) && !present.has(layer.blob.digest));
      const blobs = new Map(missing.map(({ blob }) => [blob.digest, blob]));
      return blobs.size > 0 ? download([...blobs.values()]) : 0;
    },
  };
}
