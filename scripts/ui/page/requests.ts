// Asking the server, and asking again while the cluster may change.
import { createContext } from 'preact';
import { useContext, useEffect, useState } from 'preact/hooks';
import type { About } from '../api.js';

export const SIGNED_OUT = 'rollbox-signed-out';
export const AboutContext = createContext<About>({ origin: '', live: false });

const POLL_MS = 1500;
/** A slow answer is asked for less often, so that an open page takes a bounded share of the server. */
const REST_FACTOR = 4;
const REST_MS_MAX = 30_000;

export class Failure extends Error {
  constructor(
    /** 0 if the server did not answer. */
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export async function ask<Reply>(link: string, options: RequestInit = {}): Promise<Reply> {
  let response: Response;
  let body: unknown;
  try {
    response = await fetch(link, options);
    body = await response.json();
  } catch {
    throw new Failure(0, 'The server does not answer. Is "rollbox ui" still running?');
  }
  if (response.ok) return body as Reply;
  if (response.status === 401) dispatchEvent(new Event(SIGNED_OUT));
  throw new Failure(response.status, (body as { message: string }).message);
}

export interface Loaded<Value> {
  /** After a failure, the last that was good. */
  readonly value: Value | null;
  readonly failure: Failure | null;
}

/** Waits that long, and then until somebody is looking. */
async function rest(durationMs: number): Promise<void> {
  await new Promise((wake) => setTimeout(wake, durationMs));
  while (document.hidden) {
    await new Promise((wake) => document.addEventListener('visibilitychange', wake, { once: true }));
  }
}

/** Runs `load` whenever `key` changes, again after a failure that may pass, and over and over for a cluster. */
export function useLoaded<Value>(
  key: string | null,
  load: (before: Value | null, signal: AbortSignal) => Promise<Value>,
  { once = false } = {},
): Loaded<Value> {
  const repeats = useContext(AboutContext).live && !once;
  const [state, setState] = useState<Loaded<Value> & { key: string | null }>({
    key,
    value: null,
    failure: null,
  });
  useEffect(() => {
    const ending = new AbortController();
    async function follow({ signal }: AbortController): Promise<void> {
      let value: Value | null = null;
      while (!signal.aborted) {
        const startMs = performance.now();
        let failure: Failure | null = null;
        try {
          value = await load(value, signal);
        } catch (error) {
          failure = error instanceof Failure ? error : new Failure(500, String(error));
        }
        if (signal.aborted) return;
        setState({ key, value, failure });
        if (!repeats && failure?.status !== 0 && failure?.status !== 503) return;
        await rest(Math.min(REST_MS_MAX, Math.max(POLL_MS, REST_FACTOR * (performance.now() - startMs))));
      }
    }
    if (key !== null) void follow(ending);
    return () => ending.abort();
  }, [key, repeats]);
  return state.key === key ? state : { value: null, failure: null };
}

/** A null link asks for nothing. */
export function useReply<Reply>(link: string | null, options?: { once?: boolean }): Loaded<Reply> {
  return useLoaded<Reply>(link, (_, signal) => ask(link ?? '', { signal }), options);
}
