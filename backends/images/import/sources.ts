// Tells the kinds of source apart. Files are known by their content, never by their names.
import { open, realpath, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { failure } from '../../../actors/protocol/errors.js';
import { start } from './children.js';
import type { Converter } from './converter.js';
import { diskFormatOf } from './disk.js';
import { INPUT_FD, type Job } from './job.js';
import { openLayout } from './layouts.js';
import { REGISTRY_PREFIX, parseReference } from './reference.js';
import { openRegistry } from './registry.js';
import { type DiskSource, type Source, type SourceLayer, nothingToDownload } from './source.js';
import { archived, bytesOf, decompressed, digestOf } from './streams.js';

/** skopeo's names for local sources, which people are used to writing. */
const TRANSPORT = /^(oci|oci-archive|docker-archive):/;
const EXTENSIONS = /(\.tar)?(\.(gz|tgz|zst|xz|txz|bz2))?$/;
const DISK_EXTENSIONS = /\.(qcow2|raw|img)$/;
const REFERENCE_FORM = 'A registry reference begins with its host, as in registry.example.com/team/task:1.';

interface Local {
  readonly path: string;
  readonly tag: string | null;
  readonly name: string;
}

/** PATH or PATH:TAG, where both may have colons of their own. */
async function findLocal(text: string): Promise<Local | null> {
  const parts = text.split(':');
  for (let count = parts.length; count > 0; count--) {
    const given = parts.slice(0, count).join(':');
    const path = given && (await realpath(given).catch(() => null));
    if (!path) continue;
    const name = basename(/^\.*\/*$/.test(basename(given)) ? path : given).replace(EXTENSIONS, '');
    return { path, tag: parts.slice(count).join(':') || null, name };
  }
  return null;
}

function plainFiles({ name, tag }: Local, layer: SourceLayer): Source {
  if (tag !== null) throw failure('invalid', `It holds plain files, and no image to choose by ":${tag}".`);
  const settings = { env: {}, user: 'root', workdir: '/' };
  return { name, settings, layers: [layer], download: nothingToDownload };
}

async function openFolder(job: Job, local: Local): Promise<Source> {
  const image = await openLayout(job, { ...local, folder: local.path, confined: false });
  if (image) return image;
  job.say('Reading the folder');
  return plainFiles(local, { id: await digestOf(archived(local.path)), open: () => archived(local.path) });
}

async function openFile(job: Job, converter: Converter, local: Local): Promise<Source | DiskSource> {
  const { path } = local;
  if (local.tag === null && (await diskFormatOf(path)))
    return { disk: path, name: local.name.replace(DISK_EXTENSIONS, '') };
  const id = await digestOf(bytesOf(path));
  const image = await converter.convertUnless(id, decompressed(path), async (tree) =>
    openLayout(job, { ...local, folder: await realpath(tree), confined: true }),
  );
  return image ?? plainFiles(local, { id, open: () => decompressed(path) });
}

async function saveInput(job: Job): Promise<Local> {
  const path = join(job.folder, 'input');
  const file = await open(path, 'w');
  const limit = job.limits.layerBytes;
  const { code, complaint } = await start('head', [`--bytes=${limit + 1}`], [INPUT_FD, file.fd, 'pipe'])
    .ended;
  await file.close();
  if (code !== 0) throw new Error(complaint);
  if ((await stat(path)).size > limit) throw failure('invalid', `It has more than ${limit} bytes.`);
  return { path, tag: null, name: '' };
}

export async function openSource(job: Job, converter: Converter): Promise<Source | DiskSource> {
  const { source } = job;
  if (source === '-') return openFile(job, converter, await saveInput(job));
  const reference = parseReference(source);
  const found = source.startsWith(REGISTRY_PREFIX) ? null : await findLocal(source.replace(TRANSPORT, ''));
  // A file named "localhost" is not what localhost:5000/task means.
  const local = reference && found?.tag && !found.path.endsWith(reference.repository) ? null : found;
  if (!local) {
    if (reference) return openRegistry(job, reference);
    throw failure('not-found', `It is neither a file nor a registry reference. ${REFERENCE_FORM}`);
  }
  const about = await stat(local.path);
  if (about.isDirectory()) return openFolder(job, local);
  if (about.isFile()) return openFile(job, converter, local);
  throw failure('invalid', 'It is neither a file nor a folder. To read a pipe, give "-" as the source.');
}
