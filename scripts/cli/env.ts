// `rollbox env`.
import { hostname } from 'node:os';
import { parseToken } from '../../actors/protocol/credentials.js';
import { failure } from '../../actors/protocol/errors.js';
import { shellQuoted } from '../../actors/protocol/shell.js';
import { gatewayVariables } from '../../sdk/gateway/keys.js';
import { homeFolder } from '../../sdk/home.js';
import { rememberedConfig } from '../node/config.js';
import { localNode } from '../node/local-node.js';
import { print, printJson, say } from './print.js';

/** A server that listens on every address is reached here by loopback, and elsewhere by this host's name. */
export function urlForOthers(url: string, listen: string | undefined): string {
  const everywhere = listen !== undefined && /^(0\.0\.0\.0|\[::\]|::|)(:\d+)?$|^\d+$/.test(listen);
  return everywhere ? `nats://${hostname()}:${new URL(url).port}` : url;
}

export function httpForOthers(http: string, httpHost: string | undefined): string {
  return httpHost === '0.0.0.0' || httpHost === '::'
    ? `http://${hostname()}:${new URL(http).port || 80}`
    : http;
}

export function env(options: { json?: boolean }): void {
  const home = homeFolder();
  const node = localNode(home);
  if (!node) throw failure('unavailable', `No node is running in ${home}. Start one with "rollbox up".`);
  const config = rememberedConfig(home);
  // Whoever acts with a project's credential must not be handed the cluster's token in its place.
  const login = parseToken(process.env.ROLLBOX_TOKEN);
  const token = login ? process.env.ROLLBOX_TOKEN : node.token;
  if (login) say(`# For project ${login.project}. Unset ROLLBOX_TOKEN to get the cluster's token.`);
  const variables = Object.entries({
    ROLLBOX_URL: urlForOthers(node.url, config.listen),
    ROLLBOX_TOKEN: token,
    ROLLBOX_METRICS_TOKEN: login ? null : node.metricsToken,
    ...(node.http && token ? gatewayVariables(httpForOthers(node.http, config.httpHost), token) : {}),
  }).filter((entry): entry is [string, string] => Boolean(entry[1]));

  if (options.json) return printJson(Object.fromEntries(variables));
  for (const [name, value] of variables) print(`export ${name}=${shellQuoted(value)}`);
  if (!config.url && !config.listen && process.stdout.isTTY) {
    say('# This works on this machine only. "rollbox up --listen 0.0.0.0:4222" opens the node to others.');
  } else if (!config.httpHost && process.stdout.isTTY) {
    say(
      '# The gateway\'s URLs work on this machine only. "rollbox up --http-host 0.0.0.0" opens it to others.',
    );
  }
}
