// Credentials as users of a NATS server.
import { randomBytes } from 'node:crypto';
import { renameSync, writeFileSync } from 'node:fs';
import { hashSync } from 'bcryptjs';
import { HASH_COST, holderInboxPrefix, holderPrefix } from '../../actors/protocol/credentials.js';

export interface NatsUser {
  readonly id: string;
  readonly hash: string;
}

export function natsHashOf(secret: string): string {
  return hashSync(secret, HASH_COST);
}

/**
 * For an `include` inside `authorization`. `marker` has no rights: logging in as it shows that a server has read this
 * text. With it the list is never empty, which to NATS would mean that anybody may connect.
 */
export function usersText(users: readonly NatsUser[], marker: NatsUser): string {
  const line = ({ id, hash }: NatsUser, publish: object, subscribe: object): string =>
    `  ${JSON.stringify({ user: id, password: hash, permissions: { publish, subscribe } })}\n`;
  const holders = users.map((user) =>
    line(user, { allow: [`${holderPrefix(user.id)}.>`] }, { allow: [`${holderInboxPrefix(user.id)}.>`] }),
  );
  const none = { deny: ['>'] };
  return `# Rollbox writes this file from its journal.\nusers: [\n${line(marker, none, none)}${holders.join('')}]\n`;
}

export function noUsersText(): string {
  return usersText([], { id: 'nobody', hash: natsHashOf(randomBytes(24).toString('hex')) });
}

/** Replaces the file whole, so that a server never reads half of it. */
export function writeUsers(path: string, text: string): void {
  const draft = `${path}.${process.pid}`;
  writeFileSync(draft, text, { mode: 0o600, flush: true });
  renameSync(draft, path);
}
