// A download is built under another name beside its target, and moved into place only when it is whole.
// The workload chooses what a folder holds, so no name from it may lead out of the target, and no link is made.
import { lstat, mkdir, mkdtemp, open, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { decode } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import { payloadSize, type Payload } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { FileEntry } from '../../actors/protocol/results.js';
import type { Done } from '../client/channel.js';
import { chunksOf, fetchPayload } from '../client/payloads.js';
import { dataOf } from '../client/results.js';
import { planStep, type Steps } from '../client/steps.js';
import type { StepOptions, Transferred } from '../client/types.js';
import { checkLocalPath, localError, partKey, remoteChild } from './parts.js';

const CALL = 'files.download';

/** A name that was no UTF-8 arrives with U+FFFD in it, and cannot be asked for. */
function isPlainName(name: string): boolean {
  return name !== '' && name !== '.' && name !== '..' && !/[/\0\uFFFD]/.test(name);
}

/** Files replace those of the same name; folders merge. */
async function moveInto(from: string, to: string): Promise<void> {
  const existing = await lstat(to).catch(() => null);
  if (!existing?.isDirectory() || !(await lstat(from)).isDirectory()) return rename(from, to);
  for (const name of await readdir(from)) await moveInto(join(from, name), join(to, name));
}

class Download {
  fileCount = 0;
  sizeBytes = 0;
  readonly skipped: string[] = [];
  #parts = 0;

  constructor(
    private readonly steps: Steps,
    private readonly firstStep: number,
    private readonly signal: AbortSignal | null,
  ) {}

  async saveFile(content: Payload, local: string, mode: number): Promise<void> {
    const file = await open(local, 'wx', mode);
    try {
      for await (const chunk of chunksOf(this.steps, content, this.signal)) await file.writeFile(chunk);
    } finally {
      await file.close();
    }
    this.fileCount++;
    this.sizeBytes += payloadSize(content);
  }

  async saveFolder(listing: Payload, remote: string, local: string): Promise<void> {
    await mkdir(local);
    const entries = decode(await fetchPayload(this.steps, listing, this.signal)) as FileEntry[];
    for (const { name, type, mode } of entries) {
      const path = remoteChild(remote, name);
      const reachable = isPlainName(name) && Buffer.byteLength(path) <= LIMITS.pathBytes;
      if (reachable && type === 'directory') {
        await this.saveFolder(dataOf(await this.part('list', path)), path, join(local, name));
      } else if (reachable && type === 'file') {
        await this.saveFile(
          dataOf(await this.part('read', path)),
          join(local, name),
          mode & 0o100 ? 0o777 : 0o666,
        );
      } else {
        this.skipped.push(path);
      }
    }
  }

  part(kind: 'read' | 'list', path: string): Promise<Done> {
    const { steps, signal } = this;
    const plan = { draft: { action: { kind, path } }, key: partKey(this.firstStep, this.#parts++), signal };
    return steps.run(plan, (accepted) => steps.finish(accepted, signal));
  }
}

async function receive(
  steps: Steps,
  read: Done,
  remote: string,
  local: string,
  signal: AbortSignal | null,
): Promise<Transferred> {
  const download = new Download(steps, read.number, signal);
  // A folder shows itself by refusing to be read.
  const listed = read.error?.code === 'file-error' ? await download.part('list', remote) : null;
  const isFolder =
    listed !== null && listed.error?.code !== 'file-error' && listed.error?.code !== 'file-not-found';
  const content = dataOf(isFolder ? listed : read);
  if (!isFolder && (await lstat(local).catch(() => null))?.isDirectory()) {
    throw failure(
      'invalid',
      `Cannot download the file ${remote} over the folder ${local}. Name the file to write.`,
    );
  }

  await mkdir(dirname(local), { recursive: true });
  const staging = await mkdtemp(join(dirname(local), '.rollbox-partial-'));
  try {
    const staged = join(staging, 'content');
    if (isFolder) await download.saveFolder(content, remote, staged);
    else await download.saveFile(content, staged, 0o666);
    signal?.throwIfAborted();
    await moveInto(staged, local);
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
  const { fileCount, sizeBytes, skipped } = download;
  return { fileCount, sizeBytes, skipped };
}

export async function download(
  steps: Steps,
  remote: string,
  localPath: string,
  options?: StepOptions,
): Promise<Transferred> {
  const local = checkLocalPath(localPath, CALL);
  const plan = planStep(CALL, { kind: 'read', path: remote }, options);
  const { signal } = plan;
  try {
    return await steps.run(plan, async (accepted) =>
      receive(steps, await steps.finish(accepted, signal), remote, local, signal),
    );
  } catch (error) {
    throw localError(error, CALL);
  }
}
