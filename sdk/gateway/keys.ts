// A Rollbox token in the shapes that other products' clients accept. Loaded by the command line: keep it light.
import type { IncomingMessage } from 'node:http';

/** Safe in a header and in a URL's path. E2B's Python client takes no other shape. */
export function apiKeyOf(token: string): string {
  return `e2b_${Buffer.from(token).toString('hex')}`;
}

/** Takes an API key, or a Rollbox token as it is. */
export function tokenOf(key: string): string {
  return /^e2b_([0-9a-f]{2})+$/.test(key) ? Buffer.from(key.slice(4), 'hex').toString() : key;
}

/** From `X-API-Key`, or else `Authorization: Bearer`. */
export function presentedToken({ headers }: IncomingMessage): string | null {
  const key = headers['x-api-key'] || /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  return typeof key === 'string' ? tokenOf(key) : null;
}

/** What points other products' clients at the gateway at `http`. */
export function gatewayVariables(http: string, token: string): Record<string, string> {
  return {
    E2B_API_URL: http,
    E2B_SANDBOX_URL: http,
    E2B_API_KEY: apiKeyOf(token),
    // Whatever ignores the two URLs must not go to E2B's own hosts.
    E2B_DOMAIN: 'localhost',
    SANDBOX_FUSION_URL: `${http}/fusion/${apiKeyOf(token)}/run_code`,
    SANDBOX_FUSION_ENDPOINT: `${http}/fusion/${apiKeyOf(token)}`,
  };
}
