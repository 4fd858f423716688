// Imports an image into the store. The work is another process's, so a slow source or store blocks nobody here.
import { spawn } from 'node:child_process';
import { lstat, mkdir } from 'node:fs/promises';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { Writable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { errorFrom, failure } from '../../../actors/protocol/errors.js';
import type { RegistryCredentials } from '../../../actors/protocol/images.js';
import { TOOL_PATH } from '../../host/tools.js';
import { IMPORT_LIMITS, INPUT_FD, type Imported, type Report, type Request } from './job.js';

export type { Imported } from './job.js';

const WORKER = fileURLToPath(new URL('worker.js', import.meta.url));
const DEFAULT_SCRATCH = '/var/tmp/rollbox-imports';
const COMPLAINT_CHARS = 2000;

/**
 * Gives the worker a locked folder and namespaces of its own, so that its processes and mounts end with it, and
 * removes the folder afterwards. An unlocked folder is what a job left whose shell was killed too.
 */
const WRAPPER = `scratch=$1; shift
exec 8<"$scratch" && flock 8 || exit
for old in "$scratch"/rollbox-import-????????; do [ -d "$old" ] && flock -n "$old" rm -rf -- "$old"; done
folder=$(mktemp -d "$scratch/rollbox-import-XXXXXXXX") && exec 9<"$folder" && flock 9 || exit
exec 8<&-
unshare --mount --propagation slave --pid --fork --kill-child --mount-proc sh -c '"$@"; exit' sh "$@" "$folder"
rm -rf -- "$folder"`;

export interface ImportOptions {
  readonly store: string;
  /** A registry reference, a path, or "-" for this process's stdin. With "docker://" in front it is never a path. */
  readonly source: string;
  /** By default the reference, the name that an archive gives its image, or the file's own. */
  readonly name?: string | null;
  /** A local folder to unpack in, which imports may share. */
  readonly scratch?: string;
  readonly credentials?: RegistryCredentials | null;
  /** In the format of "docker login". Without it or `credentials`, skopeo looks in its usual places. */
  readonly authFile?: string | null;
  /** Allows plain HTTP and unverified certificates, as on loopback. */
  readonly insecure?: boolean;
  /** As in "linux/arm64". By default this machine's. */
  readonly platform?: string | null;
  /** For a disk. By default it boots by BIOS, is attached by virtio, and has no guest. */
  readonly disk?: Request['disk'];
  readonly limits?: Partial<typeof IMPORT_LIMITS>;
  /** Ends the work. Layers that were finished stay, for the next try. */
  readonly signal?: AbortSignal;
  /** Gets a line of text for each stage. It may quote the source. */
  readonly onProgress?: (message: string) => void;
}

/** A program is compiled there and run as root. */
async function prepareScratch(scratch: string): Promise<void> {
  await mkdir(scratch, { recursive: true, mode: 0o700 });
  const { uid, mode } = await lstat(scratch);
  if (uid === 0 && !(mode & 0o022)) return;
  throw failure('denied', `${scratch} must be a folder that only root can write. Remove it, and try again.`);
}

export async function importImage(options: ImportOptions): Promise<Imported> {
  const { source, signal, onProgress } = options;
  if (process.getuid?.() !== 0)
    throw failure('denied', 'Importing keeps the owners of files, so it needs root.');
  const scratch = resolve(options.scratch ?? DEFAULT_SCRATCH);
  await prepareScratch(scratch);
  signal?.throwIfAborted();
  const request: Request = {
    store: resolve(options.store),
    source,
    name: options.name ?? null,
    credentials: options.credentials ?? null,
    authFile: options.authFile ? resolve(options.authFile) : null,
    insecure: options.insecure ?? false,
    platform: options.platform ?? null,
    disk: options.disk ?? {},
    limits: { ...IMPORT_LIMITS, ...options.limits },
  };

  // Detached, so that Ctrl-C spares the shell that cleans up. The worker ends when its stdin does.
  const child = spawn('sh', ['-c', WRAPPER, 'rollbox-import', scratch, process.execPath, WORKER], {
    detached: true,
    stdio: ['pipe', 'pipe', 'pipe', source === '-' ? 'pipe' : 'ignore'],
    env: { ...process.env, PATH: TOOL_PATH, LC_ALL: 'C', NODE_OPTIONS: '' },
  });
  child.stdin!.on('error', () => {}).write(`${JSON.stringify(request)}\n`);
  // Node makes its own stdin non-blocking, so a program that inherited it would fail when the writer pauses.
  if (source === '-') process.stdin.pipe((child.stdio[INPUT_FD] as Writable).on('error', () => {}));
  let complaint = '';
  child.stderr!.setEncoding('utf8').on('data', (text: string) => {
    complaint = (complaint + text).slice(-COMPLAINT_CHARS);
  });

  let abort = (): void => {};
  try {
    return await new Promise((resolve, reject) => {
      let settle = (): void =>
        reject(failure('unavailable', `The import of ${source} ended early. Try again. ${complaint}`.trim()));
      createInterface({ input: child.stdout! }).on('line', (line) => {
        // A worker that is killed may leave half a line.
        if (!line.endsWith('\0')) return;
        const report = JSON.parse(line.slice(0, -1)) as Report;
        if ('progress' in report) onProgress?.(report.progress);
        else if ('error' in report) settle = () => reject(errorFrom(report.error));
        else settle = () => resolve(report.imported);
      });
      child.on('error', reject).on('close', () => settle());
      abort = () => reject(signal?.reason as Error);
      signal?.addEventListener('abort', abort);
    });
  } finally {
    signal?.removeEventListener('abort', abort);
    child.stdin!.destroy();
  }
}
