// The daemon's connection to the relay.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type CgroupTree, emptyCgroup } from '../host/cgroup-tree.js';
import { onLines } from '../host/qemu/lines.js';
import { dialIn } from '../host/qemu/sockets.js';
import { TOOL_PATH, isErrno } from '../host/tools.js';
import { LINE_CHARS_MAX, RELAY_SOCKET, type Message, type Report, type Requests } from './wire.js';

const MAIN = fileURLToPath(new URL('relay/main.js', import.meta.url));
/** For look-ups of names, which get half of them. */
const THREADS = 64;

export class RelayEnded extends Error {}

export class RelayLink {
  readonly #asked = new Map<number, (message: Message | null) => void>();
  #lastTag = 0;
  onReport: (id: string, report: Report) => void = () => {};
  onEnd: () => void = () => {};

  private constructor(private readonly socket: Socket) {
    onLines(socket, LINE_CHARS_MAX, (line) => {
      const message = JSON.parse(line) as Message;
      if ('report' in message) this.onReport(message.id, message.report);
      else this.#asked.get(message.tag)?.(message);
    });
    socket.once('close', () => {
      this.onEnd();
      this.#asked.forEach((settle) => settle(null));
    });
  }

  /** Null if no relay runs. */
  static async find(folder: string): Promise<RelayLink | null> {
    try {
      return new RelayLink(await dialIn(folder, RELAY_SOCKET));
    } catch (error) {
      if (isErrno(error, 'ENOENT', 'ECONNREFUSED')) return null;
      throw error;
    }
  }

  /** It joins the home's cgroups, so `rollbox down` finds it, and what ends the daemon's does not. */
  static async start(folder: string, tree: CgroupTree): Promise<RelayLink> {
    const cgroups = [...new Set(Object.values(tree.roots))].map((root) => join(root, 'relay'));
    for (const made of [folder, ...cgroups]) mkdirSync(made, { recursive: true, mode: 0o700 });
    await emptyCgroup(join(tree.roots.pids, 'relay'));
    const enter =
      'node=$1 main=$2; shift 2; for it; do echo 0 > "$it/cgroup.procs" || exit; done; exec "$node" "$main"';
    const log = join(folder, 'relay.log');
    const complaints = openSync(log, 'a');
    const child = spawn('sh', ['-c', enter, 'sh', process.execPath, MAIN, ...cgroups], {
      ...{ cwd: folder, detached: true, stdio: ['ignore', 'pipe', complaints] },
      env: { PATH: TOOL_PATH, UV_THREADPOOL_SIZE: String(THREADS) },
    });
    closeSync(complaints);
    await Promise.race([once(child.stdout!, 'data'), once(child, 'exit')]);
    child.stdout!.destroy();
    child.unref();
    const link = await RelayLink.find(folder);
    if (!link) throw new Error(`the relay did not start; see ${log}`);
    return link;
  }

  ask<K extends keyof Requests>(name: K, fields: Requests[K]['ask']): Promise<Requests[K]['answer']> {
    const tag = ++this.#lastTag;
    return new Promise((resolve, reject) => {
      const settle = (message: Message | null): void => {
        this.#asked.delete(tag);
        if (!message) reject(new RelayEnded("the node's network relay has ended"));
        else if ('answer' in message) resolve(message.answer as Requests[K]['answer']);
        else if ('error' in message) reject(new Error(message.error));
      };
      if (this.socket.destroyed) return settle(null);
      this.#asked.set(tag, settle);
      this.socket.write(`${JSON.stringify({ ...fields, tag, name })}\n`);
    });
  }
}
