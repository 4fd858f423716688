// Which port of which sandbox a request is for, and whether its caller may reach it.
import type { IncomingMessage } from 'node:http';
import { portNumber } from '../../../actors/protocol/ports.js';
import type { Client } from '../../client/client.js';
import type { Sandbox } from '../../client/sandbox.js';
import { ENVD_PORT, sandboxAddressOf } from '../address.js';
import { attachGranted, openGrant } from '../e2b/access.js';
import { resumeForTraffic } from '../e2b/presence.js';
import { HttpError } from '../errors.js';
import { headerOf, type Visit } from '../exchange.js';
import { presentedToken, tokenOf } from '../keys.js';

export interface Destination {
  readonly box: Sandbox;
  readonly port: number;
  /** With its query, as the caller wrote it. */
  readonly path: string;
  readonly host: string;
  /** What was taken off the front of the path. */
  readonly prefix: string;
  /** The caller's credentials, which no header may carry into the sandbox. */
  readonly secrets: readonly string[];
}

type Address = Pick<Destination, 'port' | 'path' | 'host' | 'prefix'> & { readonly name: string };

const PREFIX = /^\/ports\/([^/?]+)\/(\d+)(?=$|[/?])/;

export function isForPort(request: IncomingMessage): boolean {
  const address = sandboxAddressOf(request);
  return address ? address.port !== ENVD_PORT : request.url!.startsWith('/ports/');
}

function addressOf(request: IncomingMessage): Address {
  const { url = '', headers } = request;
  const address = sandboxAddressOf(request);
  if (address) {
    const host = 'e2b-sandbox-id' in headers ? `localhost:${address.port}` : headers.host!;
    return { ...address, path: url, host, prefix: '' };
  }
  const [prefix, name, port] = PREFIX.exec(url) ?? [];
  try {
    if (prefix) {
      const path = url.slice(prefix.length).replace(/^(?!\/)/, '/');
      return { name: decodeURIComponent(name!), port: Number(port), path, host: `localhost:${port}`, prefix };
    }
  } catch {
    // A malformed escape is refused below.
  }
  throw new HttpError(400, 'The path must begin with /ports/NAME/PORT, with the name percent-encoded.');
}

type Admission = Pick<Destination, 'box' | 'secrets'> & { readonly client: Client };

async function admit(visit: Visit, name: string): Promise<Admission> {
  const { request, sealer, signal } = visit;
  const traffic = headerOf(request, 'e2b-traffic-access-token');
  const envd = headerOf(request, 'x-access-token');
  const grant = openGrant(sealer, 'traffic', traffic) ?? openGrant(sealer, 'envd', envd);
  if (grant?.name === name) {
    const secrets = [grant.token, traffic, envd].filter((text) => text !== null);
    return { ...(await attachGranted(visit, grant)), secrets };
  }
  const own = headerOf(request, 'rollbox-token');
  const token = own ? tokenOf(own) : presentedToken(request);
  if (!token) {
    throw new HttpError(
      401,
      "Send a Rollbox token in the header Rollbox-Token, or this sandbox's trafficAccessToken in E2b-Traffic-Access-Token.",
    );
  }
  const client = await visit.clientFor(token);
  return { client, box: await client.attach(name, { signal }), secrets: [token] };
}

export async function destinationOf(visit: Visit): Promise<Destination> {
  const { request, signal } = visit;
  const { name, ...place } = addressOf(request);
  if (!portNumber.safeParse(place.port).success)
    throw new HttpError(400, 'The port must be a whole number from 1 to 65535.');
  const { client, box, secrets } = await admit(visit, name);
  // E2B's callers count on a pause lasting unless they asked for auto-resume.
  if (box.status === 'paused' && sandboxAddressOf(request))
    await resumeForTraffic(box, await client.info(name, { signal }), signal);
  return { ...place, box, secrets };
}
