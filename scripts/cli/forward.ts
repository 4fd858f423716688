// `rollbox forward`.
import { failure, RollboxError } from '../../actors/protocol/errors.js';
import { withCluster } from './connection.js';
import { print, printJson, safe, say } from './print.js';
import { ENDING_SIGNALS } from './target.js';

interface ForwardFlags {
  readonly localPort?: number;
  readonly wait?: number;
  readonly json?: boolean;
}

/** Connections wait out a restart of the node, as work does. */
const RETRY_FOR_MS = 600_000;

/** The errors after which another connection may do better. */
const isPassing = (error: Error): boolean =>
  !(error instanceof RollboxError) || error.retryable || error.code.startsWith('port-');

export async function forward(name: string, port: number, flags: ForwardFlags): Promise<void> {
  await withCluster(async (client) => {
    const box = await client.attach(name);
    if (!['creating', 'running', 'paused'].includes(box.status))
      throw failure('stopped', `${JSON.stringify(name)} is ${box.status}, so nothing in it listens.`);
    await new Promise<void>((resolve, reject) => {
      for (const signal of ENDING_SIGNALS) process.once(signal, () => resolve());
      const onError = (error: Error): void => (isPassing(error) ? say(safe(error.message)) : reject(error));
      box.ports
        .forward(port, { localPort: flags.localPort, waitMs: flags.wait, onError })
        .then(({ url, localPort }) => {
          if (flags.json) printJson({ url, localPort, port });
          else print(url);
          say(`Forwarding to port ${port} of ${safe(JSON.stringify(name))}. Ctrl-C ends it.`);
        }, reject);
    });
  }, RETRY_FOR_MS);
}
