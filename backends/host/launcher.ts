// The daemon's side of program/launcher.c: it decides on system calls, and the launcher makes them.
import assert from 'node:assert/strict';
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { TOOL_PATH } from './tools.js';

type Octal = `0${number}`;

/** Those that open something keep it open, as descriptors 3, 4 and so on, for the program in `exec`. */
export type Instruction =
  | readonly ['folder', path: string, mode: Octal]
  | readonly ['own', path: string, userAndGroup: number]
  | readonly ['enter', folder: string]
  | readonly ['write' | 'create', path: string, text: string | number]
  | readonly ['link', path: string, target: string]
  | readonly ['device', path: string, major: number, minor: number]
  | readonly ['copy', from: string, to: string, mode: Octal]
  | readonly ['open-read' | 'open-write' | 'listen', path: string]
  /** Enters that network namespace and opens its tap device. With no path, it makes both. */
  | readonly ['open-tap', namespace: string, device: string]
  /** Replaces stdin and stdout. */
  | readonly ['stdio', path: string]
  | readonly ['unshare-mounts']
  | readonly ['mount', type: string, target: string, options: string]
  | readonly ['unmount', target: string]
  /** Covers the mount, and all below it, with a read-only view. Files that are open for writing stay so. */
  | readonly ['read-only', target: string]
  /** Uses `loop` if that device still carries `tag`, else a free one. Prints the one that it used. */
  | readonly ['layer', file: string, target: string, tag: string, loop: string, firstId: number, ids: number]
  /** Makes a sparse file with a file system in it, mounts that, and links to its loop device. */
  | readonly ['make-disk', file: string, link: string, target: string, sizeBytes: number, inodes: number]
  /** Mounts such a file system again while it is live. Abandoning it then fails all its further reads and writes. */
  | readonly ['reach-disk' | 'abandon-disk', file: string, link: string, target: string]
  /** Mounts an overlay that takes its space as that user, not as root. */
  | readonly ['overlay', target: string, options: string, userAndGroup: number]
  /** Prints the bytes, inodes and latest change of a folder and of the nameless files of the listed processes. */
  | readonly ['measure-disk', folder: string, processes: string]
  /** Opens an eventfd that counts how often the v1 memory cgroup, or one above it, runs out of memory. */
  | readonly ['count-ooms', cgroup: string]
  /** Keeps this process and all that it starts off any core that another is using. Prints whether it could. */
  | readonly ['own-cores']
  /** Writes to `control` until `usage` has fallen by `bytes`, or will fall no more. */
  | readonly ['reclaim', control: string, bytes: number, usage: string, stat: string, msMax: number]
  /** Reads back what the processes that are listed in the file have in swap. */
  | readonly ['prefetch', processes: string, msMax: number]
  /** Makes a layer of a writable folder. `packInstruction` gives the arguments. */
  | readonly ['pack', ...args: (string | number)[]]
  /** Prints how many of these mounted layers, from the first on, were made by `pack`. Colons part them. */
  | readonly ['count-snapshots', folders: string]
  /** Copies a folder's mode, owner, time and extended attributes. */
  | readonly ['copy-attributes', from: string, to: string]
  /** Comes last. */
  | readonly ['exec', program: string, ...args: string[]];

function wordsOf(instructions: readonly Instruction[]): string[] {
  const words = instructions.flatMap((instruction) => instruction.map(String));
  assert(!words.some((word) => word.includes('\0')), 'a NUL would split a word in two');
  return words;
}

interface Waiter {
  resolve(output: string): void;
  reject(error: Error): void;
}

export class Launcher {
  /** Resolves when the process has ended. Children that it had begun may still be running. */
  readonly ended: Promise<void>;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #waiters = new Map<number, Waiter>();
  #lastNumber = 0;
  #death: Error | null = null;

  /** `setUp` is carried out by the launcher itself, so all later work inherits its effects. */
  static async start(program: string, setUp: readonly Instruction[]): Promise<Launcher> {
    const launcher = new Launcher(program, setUp);
    await launcher.#answerTo(0);
    return launcher;
  }

  private constructor(program: string, setUp: readonly Instruction[]) {
    // A session of its own keeps the terminal's signals away.
    const child = spawn(program, wordsOf(setUp), {
      argv0: 'rollbox-launcher',
      cwd: '/',
      env: { PATH: TOOL_PATH },
      detached: true,
    });
    this.#child = child;
    let complaint = '';
    child.on('error', (error) => (complaint += error.message));
    child.stderr.on('data', (text: Buffer) => (complaint += text.toString()));
    // A failed write means that the launcher has ended, which 'close' reports.
    child.stdin.on('error', () => {});
    createInterface(child.stdout).on('line', (line) => this.#settle(line));
    this.ended = new Promise((resolve) => {
      child.on('close', (code, signal) => {
        this.#death = new Error(`The launcher ended (${signal ?? `exit ${code}`}). ${complaint}`.trim());
        for (const waiter of this.#waiters.values()) waiter.reject(this.#death);
        this.#waiters.clear();
        resolve();
      });
    });
  }

  get alive(): boolean {
    return this.#death === null && this.#child.exitCode === null && this.#child.signalCode === null;
  }

  /** Carries out the instructions in a new process, up to the first that fails. Gives what it printed. */
  async run(instructions: readonly Instruction[]): Promise<string> {
    if (this.#death) throw this.#death;
    const number = ++this.#lastNumber;
    const request = Buffer.from(`size${[number, ...wordsOf(instructions)].join('\0')}\0`);
    request.writeUInt32LE(request.length - 4);
    this.#child.stdin.write(request);
    return this.#answerTo(number);
  }

  async close(): Promise<void> {
    this.#keepProcessAlive(true);
    this.#child.stdin.end();
    await this.ended;
  }

  #answerTo(number: number): Promise<string> {
    this.#keepProcessAlive(true);
    return new Promise((resolve, reject) => this.#waiters.set(number, { resolve, reject }));
  }

  #settle(line: string): void {
    const [number, status, ...words] = line.split(' ');
    const output = words.join(' ').trim();
    const waiter = this.#waiters.get(Number(number));
    this.#waiters.delete(Number(number));
    if (status === '0') waiter?.resolve(output);
    else waiter?.reject(new Error(output || `exit status ${status}`));
    if (this.#waiters.size === 0 && !this.#child.stdin.writableEnded) this.#keepProcessAlive(false);
  }

  /** An idle launcher must not stop Node from exiting. */
  #keepProcessAlive(keep: boolean): void {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, ...([stdin, stdout, stderr] as Socket[])]) {
      if (keep) handle.ref();
      else handle.unref();
    }
  }
}
