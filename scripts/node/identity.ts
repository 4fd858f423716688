// Who a home is. Its sandboxes are recorded under one node id in one cluster, and mean nothing under another.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import { id } from '../../actors/protocol/fields.js';
import { homePaths, readHomeFile, writeHomeFile } from './home-files.js';

const identityFile = z.object({
  format: z.literal(1),
  node: id,
  cluster: z.string(),
  /** The digest of the private server's token. Null if the node uses someone else's server. */
  privateTokenSha256: z.string().nullable(),
});

export type Identity = Omit<z.infer<typeof identityFile>, 'format'>;

export function readIdentity(home: string): Identity | null {
  return readHomeFile(homePaths(home).identity, identityFile);
}

export function newNodeId(host: string = hostname()): string {
  const word = (host.split('.')[0] ?? '').replace(/[^A-Za-z0-9-]+/g, '-').replace(/^-+/, '');
  return `${word.slice(0, 48) || 'node'}-${randomBytes(4).toString('hex')}`;
}

/**
 * Records `next`, unless that would orphan the home's sandboxes: a node removes every sandbox that its
 * journal does not know.
 */
export function assumeIdentity(home: string, next: Identity, sandboxCount: number): void {
  const known = readIdentity(home);
  if (known && sandboxCount > 0) {
    const holds = `${home} holds ${sandboxCount} sandbox${sandboxCount === 1 ? '' : 'es'}`;
    const otherwise = 'use another ROLLBOX_HOME, or give them up with "rollbox down".';
    if (known.cluster !== next.cluster) {
      throw failure(
        'invalid',
        `${holds} of cluster ${known.cluster}, but this NATS server is cluster ${next.cluster}. ` +
          `Start against the earlier server (check --url and ROLLBOX_URL), ${otherwise}`,
      );
    }
    if (known.node !== next.node) {
      throw failure('invalid', `${holds} as node "${known.node}". Leave out --node-id, ${otherwise}`);
    }
  }
  writeHomeFile(homePaths(home).identity, { format: 1, ...next });
}
