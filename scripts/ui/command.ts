// `rollbox ui`.
import { parseToken } from '../../actors/protocol/credentials.js';
import { failure } from '../../actors/protocol/errors.js';
import { homeFolder, readNodeFile } from '../../sdk/home.js';
import { print, say } from '../cli/print.js';
import { ENDING_SIGNALS } from '../cli/target.js';
import { rememberedConfig } from '../node/config.js';
import { withSource } from '../replay/open-source.js';
import type { UiFlags } from './flags.js';
import { serveUi } from './server.js';

/** Fixed, so that links outlive a restart. */
const PORT = 7411;

/** The one with which `withCluster` connects. */
function clusterToken(): string | null {
  const { ROLLBOX_URL, ROLLBOX_TOKEN } = process.env;
  const config = rememberedConfig(homeFolder());
  if (ROLLBOX_TOKEN && parseToken(ROLLBOX_TOKEN)) return ROLLBOX_TOKEN;
  if (!ROLLBOX_URL) return config.token || readNodeFile(homeFolder())?.token || null;
  return ROLLBOX_TOKEN || (ROLLBOX_URL === config.url && config.token) || null;
}

export function ui({ from, host, port = PORT, allowHost, json }: UiFlags): Promise<void> {
  // To `listen`, no host means every host.
  if (host.trim() === '') throw failure('invalid', 'Give --host an address, as in 127.0.0.1.');
  return withSource({ from }, async (source) => {
    const token = source.client && clusterToken();
    const server = await serveUi(source, { host, port, token, allowedHosts: allowHost });
    const ended = new Promise((end) => ENDING_SIGNALS.forEach((signal) => process.once(signal, end)));
    if (json) print(JSON.stringify({ url: server.url, signInUrl: server.signInUrl }));
    else {
      say(`Serving ${source.origin} until Ctrl-C. This link signs you in, so treat it as a password:`);
      print(server.signInUrl);
      if (token) say(`Others can sign in with ${parseToken(token) ? 'the same' : "the cluster's"} token.`);
    }
    if (!/^(127\.[\d.]+|::1|localhost)$/.test(host)) {
      say('This is plain HTTP: beyond a network that you trust, use an SSH tunnel or a TLS proxy.');
    }
    await ended;
    await server.close();
  });
}
