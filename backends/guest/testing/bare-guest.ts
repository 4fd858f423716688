// The real guest in PID and mount namespaces of its own, and nothing more. Its commands run as root on the host's
// files, so they must be harmless.
import { execFile, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, openSync, readFileSync } from 'node:fs';
import { mkdtemp, readdir, rename, rm } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Test } from 'tap';
import { Driver, placementOf, until } from '../../testing/driver.js';
import { connectGuest, type GuestOptions } from '../index.js';

/** Files that are not TypeScript stay outside dist/. */
export const GUEST_FOLDER = fileURLToPath(new URL('../../../../backends/guest', import.meta.url));
export const run = promisify(execFile);

export async function scratchFolder(t: Test): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'rollbox-guest-'));
  t.teardown(() => rm(folder, { recursive: true }));
  return folder;
}

export async function compileGuest(t: Test, ...flags: string[]): Promise<string> {
  const cwd = join(GUEST_FOLDER, 'program');
  const sources = (await readdir(cwd)).filter((file) => file.endsWith('.c'));
  const program = join(await scratchFolder(t), 'guest');
  const usual = ['-O2', '-static', '-Wall', '-Wextra', '-D_GNU_SOURCE'];
  await run('gcc', [...usual, ...flags, '-o', program, ...sources], { cwd });
  return program;
}

export class BareGuest {
  /** Every connection that was made to it, oldest first. */
  readonly sockets: Socket[] = [];

  private constructor(
    /** The working folder of its commands. */
    readonly folder: string,
    private readonly unshare: ChildProcess,
  ) {}

  /** `files` maps an option, such as "--cpu-fd", to the file to open for it. */
  static async start(t: Test, program: string, files: Record<string, string> = {}): Promise<BareGuest> {
    const folder = await scratchFolder(t);
    const server = createServer().listen(join(folder, 'bound'));
    await once(server, 'listening');
    const fds = Object.values(files).map((file) => openSync(file, 'r'));
    const options = ['--channel-fd', ...Object.keys(files)].flatMap((name, index) => [name, `${3 + index}`]);
    const unshare = spawn('unshare', ['--pid', '--mount-proc', '--kill-child', program, ...options], {
      stdio: ['ignore', 'ignore', 'inherit', server._handle.fd, ...fds],
    });
    // Closing the server removes the name that it was bound to.
    await rename(join(folder, 'bound'), join(folder, 'channel'));
    server.close();
    fds.forEach((fd) => closeSync(fd));
    const guest = new BareGuest(folder, unshare);
    t.teardown(() => guest.kill());
    return guest;
  }

  async dial(): Promise<Socket> {
    const socket = connect(join(this.folder, 'channel'));
    await once(socket, 'connect');
    this.sockets.push(socket);
    return socket;
  }

  placement(): ReturnType<typeof placementOf> {
    return placementOf('bare', { layers: [], env: {}, user: 'root', workdir: this.folder });
  }

  async connect(changes: Partial<GuestOptions> = {}): Promise<Driver> {
    const placement = this.placement();
    const guest = await connectGuest({ connect: () => this.dial(), placement, openSteps: null, ...changes });
    return new Driver(guest!, placement);
  }

  /** Waits for a file in the folder, without the guest's help. */
  appears(name: string): Promise<void> {
    return until(`${name} appears`, () => existsSync(join(this.folder, name)));
  }

  async pid(): Promise<string> {
    return (await run('pgrep', ['-P', `${this.unshare.pid}`])).stdout.trim();
  }

  /** A figure from the guest's /proc/PID/status. */
  async memoryKiB(field: string): Promise<number> {
    const status = readFileSync(`/proc/${await this.pid()}/status`, 'utf8');
    return Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(status)![1]);
  }

  async kill(): Promise<void> {
    if (this.unshare.exitCode !== null || this.unshare.signalCode !== null) return;
    this.unshare.kill('SIGKILL');
    await once(this.unshare, 'exit');
  }
}
