// The caller's side of store-process.ts: a bounded number of calls on one mount, each for a bounded time.
import { type ChildProcess, fork } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { Answer, Request } from './store-process.js';

const PROGRAM = fileURLToPath(new URL('store-process.js', import.meta.url));
const THREADS = 64;
const WAITING_MAX = 10_000;
/** These are facts about a file. Any other error is the mount's. */
const FILE_ERRORS = [
  'ENOENT',
  'EEXIST',
  'ENOTEMPTY',
  'ENOTDIR',
  'EISDIR',
  'ENOSPC',
  'EDQUOT',
  'EROFS',
  'EACCES',
];

interface Call {
  readonly request: Request;
  readonly timer: NodeJS.Timeout;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

export function storeAway(point: string, problem: string): RollboxError {
  return failure('unavailable', `The layer store at ${point} ${problem}. Check its mount, and try again.`);
}

export class StoreLine {
  readonly #waiting = new Set<Call>();
  /** A call stays here after its caller has given up, for as long as it holds a thread. */
  readonly #sent = new Map<number, Call>();
  #child: ChildProcess | null = null;
  #lastNumber = 0;

  constructor(private readonly point: string) {}

  call(name: Request['name'], args: unknown[], patienceMs: number): Promise<unknown> {
    if (this.#waiting.size >= WAITING_MAX) {
      return Promise.reject(storeAway(this.point, `has ${WAITING_MAX} calls waiting`));
    }
    return new Promise((resolve, reject) => {
      // This timer is also what keeps the process alive during the call.
      const timer = setTimeout(() => {
        this.#waiting.delete(call);
        reject(storeAway(this.point, `did not answer within ${Math.round(patienceMs / 1000)} s`));
      }, patienceMs);
      const call = {
        request: { number: ++this.#lastNumber, name, args, patienceMs },
        timer,
        resolve,
        reject,
      };
      this.#waiting.add(call);
      this.#sendOn();
    });
  }

  #sendOn(): void {
    for (const call of this.#waiting) {
      if (this.#sent.size >= THREADS) return;
      this.#waiting.delete(call);
      this.#sent.set(call.request.number, call);
      (this.#child ??= this.#start()).send(call.request);
    }
  }

  #start(): ChildProcess {
    const child = fork(PROGRAM, {
      ...{ cwd: '/', execArgv: [], env: { UV_THREADPOOL_SIZE: String(THREADS) }, detached: true },
      ...{ stdio: ['ignore', 'ignore', 'ignore', 'ipc'], serialization: 'advanced' as const },
    });
    const onEnd = (): void => {
      if (this.#child !== child) return;
      this.#child = null;
      child.kill('SIGKILL');
      for (const number of [...this.#sent.keys()]) {
        this.#settle({ number, kind: 'error', code: undefined, message: 'the process that reads it ended' });
      }
    };
    child.on('message', (answer: Answer) => this.#settle(answer));
    child.on('error', onEnd).on('disconnect', onEnd).unref();
    child.channel?.unref();
    return child;
  }

  #settle(answer: Answer): void {
    const call = this.#sent.get(answer.number);
    if (!call) return;
    if (answer.kind === 'beat') return void call.timer.refresh();
    clearTimeout(call.timer);
    this.#sent.delete(answer.number);
    if (answer.kind === 'value') call.resolve(answer.value);
    else if (FILE_ERRORS.includes(answer.code ?? '')) {
      call.reject(Object.assign(new Error(answer.message), { code: answer.code }));
    } else call.reject(storeAway(this.point, `failed (${answer.message})`));
    this.#sendOn();
  }
}
