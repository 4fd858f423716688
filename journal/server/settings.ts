// What the private server keeps across restarts, and the configuration that is made from it.
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, renameSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { isAtLeast } from '../nats/version.js';
import { LOOPBACK, drawPort } from './address.js';
import { noUsersText, writeUsers } from './users.js';

const SETTINGS_FILE = 'server.json';
export const CONFIG_FILE = 'nats.conf';
export const USERS_FILE = 'users.conf';
export const LOG_FILE = 'nats.log';

const settings = z.object({
  format: z.literal(1),
  name: z.string().regex(/^[\w-]+$/),
  token: z.string().regex(/^[\w-]+$/),
  host: z.string().regex(/^[\w.:-]+$/),
  port: z.int().min(1).max(65_535),
  /** The server has served on this port, so clients may know it, and it no longer changes by itself. */
  portKnown: z.boolean(),
  /** Fixed, because a server that sizes itself by the free space refuses its own streams on a fuller disk. */
  storeBytes: z.int().positive(),
});
export type ServerSettings = z.infer<typeof settings>;

function writePrivately(path: string, text: string): void {
  const draft = `${path}.${process.pid}`;
  writeFileSync(draft, text, { mode: 0o600, flush: true });
  renameSync(draft, path);
}

export function freshSettings(folder: string): ServerSettings {
  const { bavail, bsize } = statfsSync(folder);
  return {
    format: 1,
    name: `rollbox-${randomBytes(6).toString('hex')}`,
    token: randomBytes(24).toString('hex'),
    host: LOOPBACK,
    port: drawPort(),
    portKnown: false,
    storeBytes: Math.floor((bavail * bsize) / 2),
  };
}

export function readSettings(folder: string): ServerSettings | null {
  const path = join(folder, SETTINGS_FILE);
  if (!existsSync(path)) return null;
  try {
    return check(settings, JSON.parse(readFileSync(path, 'utf8')), 'settings');
  } catch (error) {
    // The parser's own message would quote the file, token and all.
    const problem = error instanceof SyntaxError ? 'It is not JSON.' : messageOf(error);
    throw failure(
      'invalid',
      `Cannot use ${path}. ${problem} Repair it, or delete it to get a new port and token; the journal stays.`,
    );
  }
}

export function writeSettings(folder: string, values: ServerSettings): void {
  writePrivately(join(folder, SETTINGS_FILE), `${JSON.stringify(values, null, 2)}\n`);
}

/** Paths are relative to the folder, where the server runs, so that none needs quoting. */
export function configText(values: ServerSettings, serverVersion: string): string {
  return `# Written from ${SETTINGS_FILE} at every start.
server_name: "${values.name}"
host: "${values.host}"
port: ${values.port}
# The cluster's token is on the command line, as a hash: NATS refuses a token beside users here, and takes it there.
authorization {
  timeout: 30
  include "${USERS_FILE}"
}
max_pending: 256MB
pid_file: "nats.pid"
log_file: "${LOG_FILE}"
jetstream {
  store_dir: "."
  max_file_store: ${values.storeBytes}
  ${isAtLeast(serverVersion, '2.10.0') ? 'sync_interval: "1s"' : '# This server has no sync_interval.'}
}
`;
}

export function writeConfig(folder: string, values: ServerSettings, serverVersion: string): void {
  if (!existsSync(join(folder, USERS_FILE))) writeUsers(join(folder, USERS_FILE), noUsersText());
  writePrivately(join(folder, CONFIG_FILE), configText(values, serverVersion));
}
