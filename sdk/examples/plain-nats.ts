// Runs one command with no SDK: only the stock NATS client and plain MessagePack, as any language could.
//
//   eval "$(rollbox env)"; node dist/sdk/examples/plain-nats.js NAME COMMAND
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Packr } from 'msgpackr';
import { connect } from 'nats';

type Bytes = Uint8Array | { blob: string; sizeBytes: number };
interface Failure {
  code: string;
  message: string;
  retryable: boolean;
  details?: { node?: string | null };
}
interface Opened {
  status: 'pending' | 'open';
  node: string;
  sandbox: { id: string };
}
interface Progress {
  status: 'running' | 'done';
  error?: Failure;
  result: { exitCode: number | null; stdout: Bytes };
}

const TRIES_MAX = 600;

const [name = 'plain-example', command = 'echo hello'] = process.argv.slice(2);
const { ROLLBOX_URL, ROLLBOX_TOKEN } = process.env;
if (!ROLLBOX_URL) throw new Error('Set ROLLBOX_URL and ROLLBOX_TOKEN: eval "$(rollbox env)"');

const packr = new Packr({ useRecords: false });
// A project's token holds a NATS user and its password, and that user has subjects of its own. Any other is the cluster's.
const [, project, user, pass] = ROLLBOX_TOKEN?.startsWith('rbx1.') ? ROLLBOX_TOKEN.split('.') : [];
const requests = user ? `rollbox-as.v1.${user}.${project}` : 'rollbox.v1.default';
// Nodes reply only under this inbox prefix.
const login = user
  ? { user, pass, inboxPrefix: `rollbox-as-inbox.v1.${user}` }
  : { token: ROLLBOX_TOKEN, inboxPrefix: 'rollbox-inbox.v1.default' };
const nats = await connect({ servers: ROLLBOX_URL, ...login });
let node = 'any';

/** Every request may be sent again unchanged, so that is the answer to silence and to any retryable error. */
async function ask<Value>(operation: string, body: object): Promise<Value> {
  for (let tries = 0; tries < TRIES_MAX; tries++) {
    const reply = await nats
      .request(`${requests}.${node}.${operation}`, packr.pack(body), { timeout: 10_000 })
      .then((message) => packr.unpack(message.data) as { value?: Value; error?: Failure })
      .catch(() => null);
    if (reply?.value) return reply.value;
    if (reply?.error?.retryable === false) throw new Error(`${reply.error.code}: ${reply.error.message}`);
    node = reply?.error?.details?.node ?? 'any';
    if (tries > 0) await sleep(500);
  }
  throw new Error(`No node answers "${operation}".`);
}

try {
  // The token stands for this worker. Opening with a new one fences off whoever had the sandbox before.
  const token = randomUUID();
  const open = { name, token, waitMs: 2000 };
  let opened = await ask<Opened>('open', open);
  while (opened.status === 'pending') {
    node = opened.node;
    opened = await ask<Opened>('open', open);
  }
  const { id } = opened.sandbox;

  // Position 1 runs once. Asked for again, by this program or by its next run, it gives the recorded result.
  const step = { name, id, token, position: 1, action: { kind: 'exec', command }, waitMs: 5000 };
  let progress = await ask<Progress>('step', step);
  while (progress.status === 'running') progress = await ask<Progress>('step', step);
  if (progress.error) throw new Error(`${progress.error.code}: ${progress.error.message}`);

  const { stdout, exitCode } = progress.result;
  if (stdout instanceof Uint8Array) process.stdout.write(stdout);
  else {
    for (let index = 0, leftBytes = stdout.sizeBytes; leftBytes > 0; index++) {
      const { data } = await ask<{ data: Uint8Array }>('blob-get', { name, id, blob: stdout.blob, index });
      process.stdout.write(data);
      leftBytes -= data.length;
    }
  }
  await ask('stop', { name, id, token });
  process.exitCode = exitCode ?? 1;
} finally {
  await nats.close();
}
