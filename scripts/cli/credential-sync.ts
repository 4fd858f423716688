// `rollbox credential sync`.
import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { failure } from '../../actors/protocol/errors.js';
import { connectStore } from '../../journal/index.js';
import { Gate } from '../../journal/server/gate.js';
import { connect } from '../../sdk/index.js';
import { systemClock } from '../../sdk/system-world.js';
import { credentialsOf } from '../node/config.js';
import { ENDING_SIGNALS } from './target.js';

interface SyncFlags {
  readonly usersFile: string;
  readonly pidFile: string;
  readonly tlsCa?: string;
  readonly tlsCert?: string;
  readonly tlsKey?: string;
}

/** A pid file can outlive its server and name a stranger, whom SIGHUP would end. */
function serverPidIn(pidFile: string): number {
  const pid = Number(readFileSync(pidFile, 'utf8'));
  try {
    if (readFileSync(`/proc/${pid}/comm`, 'utf8').startsWith('nats-server')) return pid;
  } catch {
    // Reported below, like a process of another name.
  }
  throw failure('invalid', `${pidFile} does not name a running nats-server.`);
}

export async function sync({ usersFile, pidFile, tlsCa, tlsCert, tlsKey }: SyncFlags): Promise<void> {
  const { ROLLBOX_URL: url, ROLLBOX_TOKEN: token } = process.env;
  if (!url || url.includes(',') || !token) {
    throw failure(
      'invalid',
      "Set ROLLBOX_URL to the one NATS server on this machine, and ROLLBOX_TOKEN to the cluster's token.",
    );
  }
  serverPidIn(pidFile);
  const { tls } = credentialsOf({ caFile: tlsCa, certFile: tlsCert, keyFile: tlsKey });
  // A node must answer first. Else this would set the streams up, with defaults in place of the nodes' settings.
  await (await connect({ url, token, tls })).close();

  const logger = pino({ timestamp: pino.stdTimeFunctions.isoTime });
  const store = await connectStore({ url, token, tls, logger });
  try {
    const reload = (): void => void process.kill(serverPidIn(pidFile), 'SIGHUP');
    const gate = new Gate({ ...store, clock: systemClock, logger, usersFile, reload, server: { url, tls } });
    await gate.sync();
    const close = gate.open();
    const ended = new Promise((end) => ENDING_SIGNALS.forEach((signal) => process.once(signal, end)));
    logger.info({ url, usersFile }, 'keeping the users of NATS');
    await ended;
    close();
  } finally {
    await store.close();
  }
}
