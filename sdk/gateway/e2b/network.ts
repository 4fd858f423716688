// E2B's network options, as our rules and back.
import { z } from 'zod';
import type { NetworkRules } from '../../../actors/protocol/network.js';
import { readJson } from '../body.js';
import type { Routes, Visit } from '../exchange.js';
import { refuseUnsupported } from './fields.js';
import { liveSandbox, requireAwake } from './views.js';

const ALL_TRAFFIC = '0.0.0.0/0';
const INTERNET = 'internet';

const entries = z.array(z.string()).nullish();
const anything = z.unknown().optional();
export const creationNetwork = z.object({
  allowOut: entries,
  denyOut: entries,
  ...{ rules: anything, egressProxy: anything, dnsServers: anything },
  ...{ maskRequestHost: anything, httpsPorts: anything },
  allowPublicTraffic: z.boolean().nullish(),
});
const update = creationNetwork.extend({ allow_internet_access: z.boolean().nullish() });

/**
 * E2B gives the internet unless told otherwise, and its clients and Harbor ask for it whether a task needs it or
 * not. So that request counts only where the operator has said so. What `allowOut` names always counts.
 */
export function rulesFor(
  { settings }: Visit,
  { allowOut, denyOut, ...others }: z.infer<typeof creationNetwork>,
  wantsInternet: boolean | null | undefined,
): NetworkRules {
  refuseUnsupported(
    Object.fromEntries(Object.entries(others).map(([name, value]) => [`network.${name}`, value])),
  );
  const allow = (allowOut ?? []).map((entry) => (entry === ALL_TRAFFIC ? INTERNET : entry));
  // What is allowed by name wins over what is denied.
  if (allow.includes(INTERNET)) return { allow };
  const implied = settings.e2bInternet && wantsInternet !== false && !denyOut?.includes(ALL_TRAFFIC);
  return implied ? { allow: [INTERNET, ...allow], deny: denyOut } : { allow };
}

/** The rules that hold, which may be narrower than what was asked for. */
export function networkView(rules: NetworkRules | null): object {
  const allowInternetAccess = rules?.allow.includes(INTERNET) ?? false;
  const allowOut = rules?.allow.filter((entry) => entry !== INTERNET) ?? [];
  const denyOut = allowInternetAccess ? (rules?.deny ?? []) : [ALL_TRAFFIC];
  return { allowInternetAccess, network: { allowOut, denyOut, allowPublicTraffic: false } };
}

export const NETWORK_ROUTES: Routes = {
  async 'PUT /sandboxes/:id/network'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    const { allow_internet_access, ...asked } = await readJson(exchange.request, update);
    const rules = rulesFor(exchange, asked, allow_internet_access);
    requireAwake(info);
    const { signal } = exchange;
    if (info.network || rules.allow.length > 0) {
      await (await client.attach(info.name, { signal })).setNetwork(rules, { signal });
    }
    exchange.response.writeHead(204).end();
  },
};
