import type { Stats } from 'node:fs';
import { lstat, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import type { ActionOf } from '../../actors/protocol/actions.js';
import { check } from '../../actors/protocol/check.js';
import { encode } from '../../actors/protocol/codec.js';
import { errorFrom, failure, hasCode } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Draft } from '../client/channel.js';
import { digestOf } from '../client/digest.js';
import { checkSize } from '../client/payloads.js';
import { planStep, type Steps } from '../client/steps.js';
import type { Transferred, WriteOptions } from '../client/types.js';
import { outgoingFile } from './local-file.js';
import { checkLocalPath, localError, partKey, remoteChild } from './parts.js';

const CALL = 'files.upload';
const FILES_AT_ONCE = 8;
/** No step makes a bare folder, so an empty one is made by writing this file into it and removing it again. */
const PLACEHOLDER = '.rollbox-placeholder';

interface Item {
  /** Null for an empty folder's placeholder. */
  readonly local: string | null;
  readonly remote: string;
  /** Only the executable bit is taken from the local file, so that another worker's umask cannot diverge. */
  readonly executable: boolean;
  readonly sizeBytes: number;
}

function fileItem(local: string, remote: string, stats: Stats): Item {
  if (!stats.isFile()) {
    throw failure(
      'invalid',
      `Cannot upload ${local}: it is a link or a special file. Upload a tar archive and unpack it in the sandbox.`,
    );
  }
  checkSize(stats.size, LIMITS.fileBytes, `file ${local}`);
  check(field.path, remote, `path in the sandbox for ${local}`);
  return { local, remote, executable: (stats.mode & 0o100) !== 0, sizeBytes: stats.size };
}

/** The whole folder, sorted, checked before anything is sent. */
async function survey(local: string, remote: string, items: Item[] = []): Promise<Item[]> {
  const names = (await readdir(local)).sort();
  if (names.length === 0) {
    items.push({ local: null, remote: remoteChild(remote, PLACEHOLDER), executable: false, sizeBytes: 0 });
  }
  for (const name of names) {
    const paths = [join(local, name), remoteChild(remote, name)] as const;
    const stats = await lstat(paths[0]);
    if (stats.isDirectory()) await survey(...paths, items);
    else items.push(fileItem(...paths, stats));
    if (items.length >= LIMITS.steps) {
      throw failure(
        'invalid',
        `Cannot upload ${LIMITS.steps} files or more, as each is a step. Upload an archive.`,
      );
    }
  }
  return items;
}

async function writeDraft(
  item: Item,
  template: ActionOf<'write'>,
  signal: AbortSignal | null,
): Promise<Draft> {
  const action = { ...template, path: item.remote, mode: template.mode ?? (item.executable ? 0o755 : null) };
  if (item.local === null) return { action };
  const { payload, upload } = await outgoingFile(item.local, signal);
  return { action: { ...action, data: payload }, upload };
}

/** A folder's first step records which files it has, so that a replay with one more or one fewer diverges. */
function manifestDraft(remote: string, items: readonly Item[]): Draft {
  const inputs = digestOf(items.map((item) => [item.remote, item.sizeBytes]));
  return { action: { kind: 'remember', inputs }, value: encode({ upload: remote, files: items.length }) };
}

export async function upload(
  steps: Steps,
  localPath: string,
  remote: string,
  options?: WriteOptions,
): Promise<Transferred> {
  const local = checkLocalPath(localPath, CALL);
  const plan = planStep(CALL, { kind: 'write', path: remote, data: new Uint8Array() }, options);
  const { signal } = plan;
  const template = (plan.draft as Draft).action as ActionOf<'write'>;
  let items: Item[] = [];
  let isFolder = false;

  async function firstDraft(): Promise<Draft> {
    const stats = await stat(local);
    isFolder = stats.isDirectory();
    items = isFolder ? await survey(local, remote) : [fileItem(local, remote, stats)];
    return isFolder ? manifestDraft(remote, items) : writeDraft(items[0]!, template, signal);
  }

  async function sendItem(item: Item, index: number, firstStep: number): Promise<void> {
    const key = partKey(firstStep, index);
    await steps.perform({ draft: () => writeDraft(item, template, signal), key, signal });
    if (item.local !== null) return;
    await steps.perform({
      draft: { action: { kind: 'remove', path: item.remote } },
      key: `${key}/remove`,
      signal,
    });
  }

  async function sendFolder(firstStep: number): Promise<void> {
    // Every file is tried even after one is refused, and the first refusal in their order is the one thrown:
    // a replay then meets the same steps and the same error, whatever the timing.
    let interruption: unknown;
    const refusals = await pLimit(FILES_AT_ONCE).map(items, async (item, index) => {
      try {
        if (interruption === undefined) await sendItem(item, index, firstStep);
      } catch (error) {
        if (hasCode(error, 'file-error', 'file-not-found')) return error;
        interruption ??= error;
      }
      return null;
    });
    const error = interruption ?? refusals.find(Boolean);
    if (error) throw error;
  }

  try {
    await steps.complete({ ...plan, draft: firstDraft }, (end) =>
      isFolder ? sendFolder(end.number) : undefined,
    );
  } catch (error) {
    if (!isFolder || !hasCode(error, 'diverged')) throw localError(error, CALL);
    const message = `${error.message}\nThis call uploads the folder ${local}. Has it changed since the first run?`;
    throw errorFrom({ ...error.toJSON(), message });
  }
  const files = items.filter((item) => item.local !== null);
  return {
    fileCount: files.length,
    sizeBytes: files.reduce((sum, file) => sum + file.sizeBytes, 0),
    skipped: [],
  };
}
