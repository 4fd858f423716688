// The program that makes the calls on one shared mount. If the mount hangs, only its threads do.
import { type StoreCalls, storeCalls } from './store-calls.js';

export interface Request {
  readonly number: number;
  readonly name: keyof StoreCalls;
  readonly args: unknown[];
  /** The caller gives up after this long without an answer or a beat. */
  readonly patienceMs: number;
}

export type Answer = { readonly number: number } & (
  | { readonly kind: 'beat' }
  | { readonly kind: 'value'; readonly value: unknown }
  | { readonly kind: 'error'; readonly code: string | undefined; readonly message: string }
);

const send = (answer: Answer): unknown => process.send?.(answer);

async function serve({ number, name, args, patienceMs }: Request): Promise<void> {
  let lastMs = performance.now();
  const beat = (): void => {
    if (performance.now() - lastMs > patienceMs) throw new Error('it answered too late');
    lastMs = performance.now();
    send({ number, kind: 'beat' });
  };
  try {
    const call = storeCalls(beat)[name] as (...args: unknown[]) => Promise<unknown>;
    send({ number, kind: 'value', value: await call(...args) });
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    send({ number, kind: 'error', code, message });
  }
}

process.on('message', (request: Request) => void serve(request));
// An orderly exit would wait for threads that hang.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
