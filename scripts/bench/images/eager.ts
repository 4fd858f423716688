// The baseline of "workspaces": all archives at once, each unpacked once as it arrives. A workspace's commands start
// as soon as it is whole, in a bare chroot, which costs less than any sandbox.
import { execFile } from 'node:child_process';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { TOOL_PATH } from '../../../backends/host/tools.js';
import type { Base } from './base.js';
import type { File } from './content.js';

export interface Workspace {
  readonly name: string;
  readonly sizeBytes: number;
  /** The files that each of its sandboxes reads. */
  readonly reads: readonly File[][];
}

export interface Site {
  /** On loopback. It serves NAME.tar.zst. */
  readonly port: number;
  readonly base: Base;
  readonly folder: string;
  readonly signal: AbortSignal;
}

const UNPACK = 'curl --disable --silent --show-error --fail --noproxy "*" "$0" | tar --zstd -xf - -C "$1"';
const ENTER = 'mount -t overlay -o "lowerdir=$0:$1" overlay "$0" && shift && exec chroot "$0" "$@"';

/** What both sides run. It prints the checksum and the size of the files together. */
export function readCommand(files: readonly File[]): { argv: string[]; stdin: string } {
  const stdin = files.map(({ path }) => `${path}\0`).join('');
  return { argv: ['bash', '-o', 'pipefail', '-c', 'xargs --null --no-run-if-empty cat | cksum'], stdin };
}

async function run({ base, signal }: Site, program: string, args: string[], stdin = ''): Promise<string> {
  signal.throwIfAborted();
  const running = promisify(execFile)(program, args, { env: { ...base.env, PATH: TOOL_PATH } });
  // A program that ends without reading this is reported by its exit.
  running.child.stdin?.on('error', () => {}).end(stdin);
  return (await running).stdout.trim();
}

/** Gives the answers by workspace and sandbox. Nothing runs on after it, even when it fails. */
export async function unpackAndRead(site: Site, workspaces: readonly Workspace[]): Promise<string[][]> {
  const working = workspaces.map(async ({ name, reads }) => {
    const root = join(site.folder, name);
    await mkdir(root);
    const url = `http://127.0.0.1:${site.port}/${name}.tar.zst`;
    await run(site, 'bash', ['-o', 'pipefail', '-c', UNPACK, url, root]);
    const reading = reads.map((files) => {
      const { argv, stdin } = readCommand(files);
      return run(site, 'unshare', ['--mount', 'sh', '-c', ENTER, root, site.base.folder, ...argv], stdin);
    });
    await Promise.allSettled(reading);
    return Promise.all(reading);
  });
  await Promise.allSettled(working);
  return Promise.all(working);
}
