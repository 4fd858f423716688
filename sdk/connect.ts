// Finds a node, proves that it answers, and builds a client on the connection.
import { readFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import {
  AuthorizationError,
  credsAuthenticator,
  UserAuthenticationExpiredError,
  type NodeConnectionOptions,
} from '@nats-io/transport-node';
import { z } from 'zod';
import type { NoReply } from '../actors/ports/bus.js';
import { check } from '../actors/protocol/check.js';
import { encode } from '../actors/protocol/codec.js';
import { parseToken, type Login } from '../actors/protocol/credentials.js';
import { errorFrom, failure, messageOf } from '../actors/protocol/errors.js';
import * as field from '../actors/protocol/fields.js';
import { languageDefinition, type Language } from '../actors/protocol/languages.js';
import { DEFAULTS } from '../actors/protocol/limits.js';
import { ANY_NODE, inboxPrefix, requestSubject } from '../actors/protocol/subjects.js';
import { createClient, type Client } from './client/client.js';
import { parseReply } from './client/link.js';
import { homeFolder, readNodeFile } from './home.js';
import { readHostedClient } from './hosted-client.js';
import { NatsTransport } from './nats-transport.js';
import { systemClock, systemRandom } from './system-world.js';
import { download } from './transfer/download.js';
import { upload } from './transfer/upload.js';

const PROBE_TIMEOUT_MS = 10_000;

const word = z.string().min(1).nullish();
const pem = z.string().optional();
const connectOptions = z.strictObject({
  /** One NATS server, or several separated by commas. */
  url: word,
  token: word,
  user: word,
  password: word,
  credsFile: word,
  /** `true` demands TLS. An object also gives a certificate authority or a client certificate. */
  tls: z
    .union([
      z.boolean(),
      z.strictObject({ caFile: pem, certFile: pem, keyFile: pem, ca: pem, cert: pem, key: pem }),
    ])
    .nullish(),
  /** Default: ROLLBOX_PROJECT, unless `token` is given; else the token's own project; else "default". */
  project: field.id.nullish(),
  /** How long a call is retried with no progress before it throws. Default: 10 minutes. */
  retryForMs: z.union([z.number().min(0), z.literal(Infinity)], 'must be a number from 0').nullish(),
  /** Recorded with every step. Default: the host's name and the process id. */
  caller: field.text.max(256).nullish(),
  /** Hears what a node is setting up for a backend's first sandbox. Default: a line on stderr. */
  onProgress: z
    .custom<(message: string) => void>((value) => typeof value === 'function', 'must be a function')
    .nullish(),
  /** For calls. They are added to `LANGUAGES`, or replace those of the same name. */
  languages: z.record(z.string(), languageDefinition as z.ZodType<Language>).nullish(),
});
export type ConnectOptions = z.infer<typeof connectOptions>;

/** A token that was found goes only to the address that it was found with. */
function locate(url: string | null | undefined): { url: string; token?: string | null } {
  const { ROLLBOX_URL, ROLLBOX_TOKEN } = process.env;
  if (url && url !== ROLLBOX_URL) return { url };
  if (ROLLBOX_URL) return { url: ROLLBOX_URL, token: ROLLBOX_TOKEN };
  const home = homeFolder();
  const node = readNodeFile(home);
  // Whoever sets a project's token does not mean to act as the operator.
  if (node) return parseToken(ROLLBOX_TOKEN) ? { url: node.url, token: ROLLBOX_TOKEN } : node;
  throw failure(
    'unavailable',
    `No Rollbox node is running in ${home}. Start one with "rollbox up", or set ROLLBOX_URL and ROLLBOX_TOKEN as "rollbox env" prints them.`,
  );
}

export function projectOfEnvironment(): string | null {
  const { ROLLBOX_PROJECT } = process.env;
  return ROLLBOX_PROJECT ? check(field.id, ROLLBOX_PROJECT, 'ROLLBOX_PROJECT') : null;
}

async function readSetting(path: string, option: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    throw failure('invalid', `Cannot read "${option}": ${messageOf(error)}.`);
  }
}

async function credentialOf(options: ConnectOptions, found?: string | null): Promise<NodeConnectionOptions> {
  const { token, user, password, credsFile } = options;
  if ([token, user, credsFile].filter(Boolean).length > 1 || (password && !user)) {
    throw failure(
      'invalid',
      'Invalid options of connect: give "token", or "user" and "password", or "credsFile".',
    );
  }
  if (user) return { user, pass: password ?? '' };
  if (!credsFile) return { token: token || found || undefined };
  return { authenticator: credsAuthenticator(await readSetting(credsFile, 'credsFile')) };
}

/** Reads the files once, so that a missing one is named now and cannot break a reconnection later. */
async function tlsOf({ tls }: ConnectOptions, url: string): Promise<NodeConnectionOptions> {
  if (!tls && !/^tls:/i.test(url)) return {};
  const given = typeof tls === 'object' && tls !== null ? tls : {};
  const texts: Record<string, string> = {};
  for (const part of ['ca', 'cert', 'key'] as const) {
    const path = given[`${part}File`];
    const text = path ? (await readSetting(path, `tls.${part}File`)).toString() : given[part];
    if (text) texts[part] = text;
  }
  return { tls: texts };
}

const REFUSAL_PAUSES_MS = [10, 20, 40, 80, 160];

/** Whenever its credentials change, NATS refuses all who are still logging in. So one refusal proves nothing. */
async function logIn(options: NodeConnectionOptions, login: Login | null): Promise<NatsTransport> {
  for (const pauseMs of REFUSAL_PAUSES_MS) {
    try {
      return await NatsTransport.open(options, login);
    } catch (error) {
      if (!(error instanceof AuthorizationError)) throw error;
    }
    await delay(pauseMs);
  }
  return NatsTransport.open(options, login);
}

async function dial(
  url: string,
  options: NodeConnectionOptions,
  login: Login | null,
): Promise<NatsTransport> {
  try {
    return await logIn({ servers: url.split(',').map((server) => server.trim()), ...options }, login);
  } catch (error) {
    if (error instanceof AuthorizationError || error instanceof UserAuthenticationExpiredError) {
      throw failure(
        'denied',
        login
          ? `${url} refused the credential. It was revoked, has expired, or is another cluster's.`
          : `${url} refused the credential. "rollbox env" on the node prints the right one.`,
      );
    }
    if ((error as NodeJS.ErrnoException).code === 'ERR_INVALID_URL') {
      throw failure('invalid', `Invalid url ${JSON.stringify(url)}: expected one like nats://host:4222.`);
    }
    throw failure(
      'unavailable',
      `Cannot connect to ${url} (${messageOf(error)}). Start a node with "rollbox up", or check the address.`,
    );
  }
}

/** Any reply but `denied` will do: it shows that a node is there, and that the credential reaches it. */
async function probe(transport: NatsTransport, url: string, project: string): Promise<void> {
  let answer: Uint8Array;
  try {
    answer = await transport.request(
      requestSubject(project, ANY_NODE, 'status'),
      encode({}),
      PROBE_TIMEOUT_MS,
    );
  } catch (error) {
    await transport.close();
    const { reason, message } = error as NoReply;
    throw reason === 'denied'
      ? failure(
          'denied',
          `This credential has no access to project "${project}" (${message}). Check "project".`,
        )
      : failure(
          'unavailable',
          `NATS is up at ${url}, but no Rollbox node answers there (${message}). Start one with "rollbox up".`,
        );
  }
  const reply = parseReply(answer);
  if (!('error' in reply) || reply.error.code !== 'denied') return;
  await transport.close();
  throw errorFrom(reply.error);
}

/**
 * Connects to `url`; else to ROLLBOX_URL with ROLLBOX_TOKEN; else to the node in ROLLBOX_HOME. Fails at once if
 * no node answers. After that, the client rides out restarts by itself.
 */
export async function connect(given?: ConnectOptions): Promise<Client> {
  const options = check(connectOptions, given ?? {}, 'options of connect');
  const { url, token } = locate(options.url);
  if (url.includes('@')) {
    throw failure(
      'invalid',
      'Invalid url: it holds a credential. Pass that as "token", or "user" and "password".',
    );
  }
  const credential = await credentialOf(options, token);
  const login = parseToken(credential.token);
  const named = options.project ?? (options.token ? null : projectOfEnvironment());
  const project = named ?? login?.project ?? DEFAULTS.project;
  const caller = options.caller ?? `${hostname().slice(0, 200)}:${process.pid}`;
  const transport = await dial(
    url,
    {
      name: `rollbox ${caller}`,
      inboxPrefix: inboxPrefix(project),
      ...credential,
      ...(await tlsOf(options, url)),
    },
    login,
  );
  await probe(transport, url, project);
  return createClient({
    transport,
    clock: systemClock,
    random: systemRandom,
    project,
    caller,
    retryForMs: options.retryForMs,
    onProgress: options.onProgress ?? ((message) => process.stderr.write(`rollbox: ${message}\n`)),
    languages: options.languages,
    transfers: { upload, download },
    imageBuilder: async (client, given) => (await import('./build/build.js')).buildImage(client, given),
    hosting: {
      pythonClient: readHostedClient,
      connectTo: (below) => connect({ ...options, url, token: credential.token, project: below }),
    },
    close: () => transport.close(),
  });
}
