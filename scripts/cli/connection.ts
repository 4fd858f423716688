// How a command reaches a node: through ROLLBOX_URL, or else as the local node does.
import { parseToken } from '../../actors/protocol/credentials.js';
import { failure } from '../../actors/protocol/errors.js';
import { projectOfEnvironment } from '../../sdk/connect.js';
import { homeFolder } from '../../sdk/home.js';
import { connect, type Client } from '../../sdk/index.js';
import { credentialsOf, rememberedConfig } from '../node/config.js';
import { localHealth, localNode } from '../node/local-node.js';
import { givenConfig } from './node-flags.js';
import { say } from './print.js';

/** Someone is waiting at a terminal. Work, in contrast, waits out an outage for as long as the SDK does. */
const QUESTION_RETRY_MS = 10_000;

async function using<T>(retryForMs: number | undefined, work: (client: Client) => Promise<T>): Promise<T> {
  const { ROLLBOX_URL, ROLLBOX_TOKEN } = process.env;
  const config = rememberedConfig(homeFolder());
  // The node's credentials go only to the server that they were given for.
  const borrows = !ROLLBOX_URL || (ROLLBOX_URL === config.url && !ROLLBOX_TOKEN);
  const client = await connect({
    ...(borrows ? credentialsOf(config) : {}),
    ...(parseToken(ROLLBOX_TOKEN) && { token: ROLLBOX_TOKEN, credsFile: null }),
    project: projectOfEnvironment(),
    retryForMs,
  });
  try {
    return await work(client);
  } finally {
    await client.close();
  }
}

/** For commands that run something. They start the local node if there is none. */
export async function withWorker<T>(work: (client: Client) => Promise<T>): Promise<T> {
  const home = homeFolder();
  if (!process.env.ROLLBOX_URL && (await localHealth(home))?.status !== 'ok') {
    const { up } = await import('../node/up.js');
    const { started } = await up(home, { given: givenConfig({}), keepRunning: true, say });
    if (started) say(`Started a node in ${home}. "rollbox down" stops it.`);
  }
  return using(undefined, work);
}

/** For commands that look at a cluster or manage it. They start nothing. */
export async function withCluster<T>(
  work: (client: Client) => Promise<T>,
  retryForMs = QUESTION_RETRY_MS,
): Promise<T> {
  const home = homeFolder();
  if (!process.env.ROLLBOX_URL && !localNode(home)) {
    throw failure(
      'unavailable',
      `No node is running in ${home}. Start one with "rollbox up", or set ROLLBOX_URL to reach another.`,
    );
  }
  return using(retryForMs, work);
}
