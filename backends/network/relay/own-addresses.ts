// Every address at which a connection would end at the node itself.
import { existsSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { z } from 'zod';
import { runTool } from '../../host/tools.js';

const FAMILIES = existsSync('/proc/sys/net/ipv6') ? ['-4', '-6'] : ['-4'];
const routes = z.array(z.object({ dst: z.string() }));

/**
 * Addresses and ranges. The list of interfaces leaves out those that have no carrier, whose addresses still answer, and
 * knows nothing of a whole range that is routed to the node.
 */
export async function ownAddresses(): Promise<string[]> {
  const listed = Object.values(networkInterfaces()).flatMap((all = []) => all.map(({ address }) => address));
  for (const family of FAMILIES) {
    const json = await runTool('ip', ['-json', family, 'route', 'show', 'table', 'local', 'type', 'local']);
    const everything = family === '-4' ? '0.0.0.0/0' : '::/0';
    listed.push(...routes.parse(JSON.parse(json)).map(({ dst }) => (dst === 'default' ? everything : dst)));
  }
  return listed;
}
