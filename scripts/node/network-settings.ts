// What an operator says of sandboxes' networks, and the node's part that is made of it.
import { join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import {
  ROLLBOX_PORT,
  ROLLBOX_SERVICE,
  SERVICE_NAME,
  checkDenied,
  parseDestination,
  type Destination,
} from '../../actors/protocol/network.js';
import { backendFolder } from '../../backends/container/folders.js';
import type { Site } from '../../backends/container/workshop.js';
import { Networks } from '../../backends/network/index.js';
import type { Endpoint } from '../../backends/network/policy.js';
import { NETWORK_PACKAGES, ensurePackages } from '../setup/packages.js';

export const networkConfig = {
  services: z.record(z.string(), z.array(z.string())),
  closedRanges: z.array(z.string()),
};

type NetworkConfig = Partial<z.infer<z.ZodObject<typeof networkConfig>>>;
type Services = Record<string, string[]>;

function listOf(text: string, check: (destination: Destination) => void): string[] {
  const entries = text.split(',').map((entry) => entry.trim());
  if (entries.length > LIMITS.networkEntries)
    throw new Error(`Give at most ${LIMITS.networkEntries} entries.`);
  for (const entry of entries) {
    try {
      check(parseDestination(entry));
    } catch (error) {
      throw new Error(`${JSON.stringify(entry)} ${messageOf(error)}.`, { cause: error });
    }
  }
  return entries;
}

/** Reads NAME=HOST:PORT,... and adds it to the services so far. */
export function addService(text: string, earlier: Services = {}): Services {
  const [, name = '', places = ''] = /^([^=]*)=(.*)$/.exec(text) ?? [];
  if (!SERVICE_NAME.test(name))
    throw new Error(
      'Give a name of lower-case letters, digits and "-", then its hosts, as in pypi=pypi.org:443.',
    );
  if ([ROLLBOX_SERVICE, 'internet', 'localhost'].includes(name) || Object.hasOwn(earlier, name))
    throw new Error(`The name "${name}" is taken.`);
  const entries = listOf(places, ({ kind }) => {
    if (kind !== 'host' && kind !== 'range') throw new Error('must be a host name, an address or a range');
  });
  return { ...earlier, [name]: entries };
}

export const readClosedRanges = (text: string): string[] =>
  text === 'none' ? [] : listOf(text, checkDenied);

function endpointsOf(urls: string): Endpoint[] {
  return urls.split(',').map((url) => {
    const { hostname, port } = new URL(`nats://${url.trim().replace(/^\w+:\/\//, '')}`);
    return { host: hostname.replace(/^\[|\]$/g, '').toLowerCase(), port: Number(port || ROLLBOX_PORT) };
  });
}

export function openNetworks(
  { home, store, tree }: Site,
  config: NetworkConfig,
  natsUrls: string,
): Promise<Networks> {
  return Networks.open({
    ...{ home, store, tree, folder: join(backendFolder(home), 'network') },
    settings: {
      services: config.services ?? {},
      closed: config.closedRanges ?? [],
      nats: endpointsOf(natsUrls),
    },
    install: () => ensurePackages(NETWORK_PACKAGES, () => {}),
  });
}
