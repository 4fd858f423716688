// A sandbox as E2B's clients see it. All that the gateway knows of one is in its labels.
import { isLive, type SandboxDetails, type SandboxInfo } from '../../../actors/protocol/info.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { Client } from '../../client/client.js';
import { HttpError } from '../errors.js';
import type { Exchange, Visit } from '../exchange.js';
import { callerOf, ENVD_VERSION, sealGrant } from './access.js';
import { LABELS, metadataOf } from './labels.js';
import { whyGone } from './presence.js';

type Identity = Pick<SandboxInfo, 'name' | 'id' | 'node'>;

export const templateOf = (info: SandboxInfo): string => info.labels[LABELS.template] ?? info.image;

/** The route's sandbox. For E2B, one that has ended is not there. */
export async function liveSandbox(
  exchange: Exchange,
): Promise<{ client: Client; token: string; info: SandboxDetails }> {
  const caller = await callerOf(exchange);
  const info = await caller.client.info(exchange.params.id!, { signal: exchange.signal });
  if (isLive(info.status)) return { ...caller, info };
  const { message, headers } = whyGone(info);
  throw new HttpError(404, message, headers);
}

/** For what would wake a sandbox behind its owner's back. */
export function requireAwake({ name, status }: SandboxInfo): void {
  if (status === 'paused') throw new HttpError(409, `The sandbox ${name} is paused. Connect to it first.`);
}

/** What a client makes its handle from. */
export function connection(
  visit: Visit,
  token: string,
  { name, id, node }: Identity,
  templateID: string,
): object {
  return {
    sandboxID: name,
    templateID,
    clientID: node,
    envdVersion: ENVD_VERSION,
    envdAccessToken: visit.signers.note(sealGrant(visit.sealer, 'envd', { token, name, id })),
    trafficAccessToken: sealGrant(visit.sealer, 'traffic', { token, name, id }),
    // A name below an address is no name.
    domain: visit.request.headers.host?.replace(/^127\.0\.0\.1(?=:|$)/, 'localhost'),
  };
}

export function listing(info: SandboxInfo): object {
  return {
    sandboxID: info.name,
    templateID: templateOf(info),
    alias: templateOf(info),
    clientID: info.node,
    envdVersion: ENVD_VERSION,
    startedAt: new Date(info.createdAtMs),
    endAt: new Date(info.deadline?.atMs ?? info.createdAtMs + LIMITS.durationMs),
    state: info.status === 'paused' ? 'paused' : 'running',
    cpuCount: Math.ceil(info.cpus),
    memoryMB: info.memoryMb,
    diskSizeMB: Number(info.labels[LABELS.diskMb] ?? 0),
    metadata: metadataOf(info.labels),
  };
}
