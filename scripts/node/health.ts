// The probe that `up`, `down` and `status` make of the daemon's HTTP port.
import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import type { NodeReport } from '../../actors/protocol/info.js';

const PROBE_TIMEOUT_MS = 5000;

export interface Health {
  readonly status: 'ok' | 'starting' | 'leaving' | 'journal-unreachable';
  readonly pid: number;
  readonly report: NodeReport | null;
}

/** Null unless process `pid` answers there within a few seconds. */
export async function probeHealth(http: string, pid: number): Promise<Health | null> {
  // Not fetch: it can stay unsettled, with nothing to keep this process alive, if the daemon exits meanwhile.
  const request = get(`${http}/health`, { agent: false }).on('error', () => {});
  const timer = setTimeout(() => request.destroy(new Error('timed out')), PROBE_TIMEOUT_MS);
  try {
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    const health = (await json(response)) as Health;
    return health.pid === pid ? health : null;
  } catch {
    return null;
  } finally {
    clearTimeout(timer);
  }
}
