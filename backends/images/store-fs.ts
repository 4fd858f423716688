// Every call that touches the store goes through here, since the store may be a mount that hangs.
//
// Calls on a local store are made directly. Those on a shared mount are made by another process, and reject with
// `unavailable` if the mount is gone, fails, or keeps them waiting. A change that was given up on may still happen.
import { readFileSync, statSync } from 'node:fs';
import { stat as statLocal } from 'node:fs/promises';
import { resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isErrno } from '../host/tools.js';
import { type StoreCalls, storeCalls } from './store-calls.js';
import { StoreLine, storeAway } from './store-line.js';
import { sharedMountOf } from './store-mount.js';

const PATIENCE_MS = 10_000;
/** For each MiB of a copy. */
const COPY_PATIENCE_MS = 60_000;
/** An object store may do all its work when a file is closed or renamed. This allows it 10 MB a second. */
const CLOSING_BYTES_PER_MS = 10_000;
const READS: readonly (keyof StoreCalls)[] = ['readFile', 'readdir', 'stat'];

/** For so small a local read, the thread pool costs several times the work. The wait keeps a long run of them fair. */
const direct: StoreCalls = {
  ...storeCalls(() => {}),
  readFile: (path) => nextTurn().then(() => readFileSync(path, 'utf8')),
  stat: (path) =>
    nextTurn().then(() => {
      const { size, mtimeMs } = statSync(path);
      return { size, mtimeMs };
    }),
};
const lines = new Map<string, StoreLine>();

async function call<Name extends keyof StoreCalls>(
  name: Name,
  args: Parameters<StoreCalls[Name]>,
  patienceMs = PATIENCE_MS,
): Promise<Awaited<ReturnType<StoreCalls[Name]>>> {
  type Result = Awaited<ReturnType<StoreCalls[Name]>>;
  const [path, ...rest] = args;
  const mount = sharedMountOf(path, !READS.includes(name));
  if (!mount) return (direct[name] as (...args: unknown[]) => Promise<Result>)(...args);
  const line = lines.get(mount.point) ?? new StoreLine(mount.point);
  lines.set(mount.point, line);
  try {
    return (await line.call(name, [mount.path, ...rest], patienceMs)) as Result;
  } catch (error) {
    // A file is missing only if the mount was there to say so.
    if (isErrno(error, 'ENOENT') && sharedMountOf(path, true)?.device !== mount.device) {
      throw storeAway(mount.point, 'was mounted again during a call');
    }
    throw error;
  }
}

export const isShared = (path: string): boolean => sharedMountOf(path) !== null;

export const readFile: (path: string, encoding: 'utf8') => Promise<string> = (path) =>
  call('readFile', [path]);
export const readdir: StoreCalls['readdir'] = (path) => call('readdir', [path]);
export const stat: StoreCalls['stat'] = (path) => call('stat', [path]);
export const rm: StoreCalls['rm'] = (path, options = {}) => call('rm', [path, options]);
export const rename: StoreCalls['rename'] = (path, to) =>
  call('rename', [path, resolve(to)], COPY_PATIENCE_MS);
export const mkdir: StoreCalls['mkdir'] = (path, options = {}) => call('mkdir', [path, options]);
export const writeFile: StoreCalls['writeFile'] = (path, text, options = {}) =>
  call('writeFile', [path, text, options]);

/** The file appears whole or not at all, on every node. Of two at once, the later one wins. */
const publishText: StoreCalls['publishText'] = (path, text) => call('publishText', [path, text]);
export const publishJson = (path: string, value: unknown): Promise<void> =>
  publishText(path, `${JSON.stringify(value, null, 2)}\n`);

/** As `publishText`, for a read-only copy of the local `file`. It goes on for as long as it makes progress. */
export async function publishFile(path: string, file: string): Promise<void> {
  const { size } = await statLocal(file);
  await call('publishFile', [path, resolve(file)], COPY_PATIENCE_MS + size / CLOSING_BYTES_PER_MS);
}

/** Copies to the local `file`, and gives the content's SHA-256 in hex. */
export const copyOut: StoreCalls['copyOut'] = (path, file) =>
  call('copyOut', [path, resolve(file)], COPY_PATIENCE_MS);
