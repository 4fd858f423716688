// One child process of a run. It is signalled only through its handle, and dies with the run's own process.
import { spawn, type ChildProcess } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { TOOL_PATH } from '../../backends/host/tools.js';

export interface ProgramOptions {
  readonly command: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
  /** Takes its stderr, and its stdout unless `onLine` does. */
  readonly log: string;
  readonly onLine?: (line: string) => void;
  /** It ended, and was neither killed nor dismissed. `how` is null for exit code 0. */
  readonly onEnd?: (how: string | null) => void;
}

export class Program {
  /** Resolves when it has ended and all its lines are read, with null for exit code 0. */
  readonly ended: Promise<string | null>;
  running = true;
  private readonly child: ChildProcess;
  private endExpected = false;

  constructor({ command, env, log, onLine, onEnd }: ProgramOptions) {
    // The caller's own cluster and credentials have no place in this one.
    const inherited = Object.entries(process.env).filter(([name]) => !/^(ROLLBOX_|NODE_OPTIONS$)/.test(name));
    const file = openSync(log, 'a');
    // In a session of its own, Ctrl-C reaches it only through the run's clean-up.
    this.child = spawn('setpriv', ['--pdeathsig', 'KILL', '--', ...command], {
      detached: true,
      env: { ...Object.fromEntries(inherited), PATH: TOOL_PATH, ...env },
      stdio: ['pipe', onLine ? 'pipe' : file, file],
    });
    closeSync(file);
    this.child.stdin?.on('error', () => {});
    if (onLine && this.child.stdout) createInterface(this.child.stdout).on('line', onLine);
    this.ended = new Promise<string | null>((resolve) => {
      this.child.on('error', (error) => resolve(error.message));
      this.child.on('close', (code, signal) => resolve(code === 0 ? null : (signal ?? `exit code ${code}`)));
    }).then((how) => {
      this.running = false;
      if (!this.endExpected) onEnd?.(how);
      return how;
    });
  }

  get pid(): number {
    return this.child.pid ?? NaN;
  }

  send(line: string): void {
    this.child.stdin?.write(`${line}\n`);
  }

  freeze(): void {
    this.child.kill('SIGSTOP');
  }

  thaw(): void {
    this.child.kill('SIGCONT');
  }

  /** Its end is no news from now on. */
  dismiss(): void {
    this.endExpected = true;
  }

  async kill(): Promise<void> {
    this.dismiss();
    this.child.kill('SIGKILL');
    await this.ended;
  }
}
