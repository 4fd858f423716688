// What the soak does. Each piece checks its answers, and stops all that it made.
import { randomBytes } from 'node:crypto';
import { equal } from 'node:assert/strict';
import { gatewayVariables } from '../../../sdk/gateway/keys.js';
import type { Client, Sandbox } from '../../../sdk/index.js';

export interface Site {
  readonly client: Client;
  readonly http: string;
  readonly token: string;
}

const PORT = 8000;
/** A loaded host emulates slowly. */
const PORT_WAIT_MS = 120_000;
/** Large enough to be stored as a blob. */
const OUTPUT_BYTES = 200_000;

async function expectOutput(running: ReturnType<Sandbox['exec']>, wanted: string): Promise<void> {
  const { stdout, outcome, stderr } = await running;
  equal(stdout, wanted, `A command (${outcome}) did not print what it should: ${stderr}`);
}

async function fetched(url: string, init?: RequestInit): Promise<string> {
  const response = await fetch(url, init);
  const text = await response.text();
  if (!response.ok) throw new Error(`${new URL(url).pathname.slice(0, 12)} gave ${response.status}: ${text}`);
  return text;
}

async function servePort({ http, token }: Site, box: Sandbox, mark: string): Promise<void> {
  const server = await box.spawn(`exec python3 -m http.server --directory /tmp ${PORT}`);
  await (await box.ports.connect(PORT, { waitMs: PORT_WAIT_MS })).close();
  const forward = await box.ports.forward(PORT);
  equal(await fetched(new URL('/mark', forward.url).href), mark);
  await forward.close();
  const proxied = `${http}/ports/${encodeURIComponent(box.name)}/${PORT}/mark`;
  equal(await fetched(proxied, { headers: { 'rollbox-token': token } }), mark);
  await server.kill();
}

/** Commands, a shell, files, a port, a pause, and a fork into `children`. */
export async function rollout(
  site: Site,
  backend: 'container' | 'microvm' | 'vm',
  children: number,
): Promise<void> {
  const mark = randomBytes(16).toString('hex');
  await using box = await site.client.sandbox({ backend });
  await box.files.write('/tmp/mark', await box.remember('mark', () => mark));
  await expectOutput(box.shell('read -r MARK </tmp/mark; cp /tmp/mark /mark'), '');
  await expectOutput(box.exec(`head -c ${OUTPUT_BYTES} /dev/zero`), '\0'.repeat(OUTPUT_BYTES));
  equal((await box.exec(['sleep', '600'], { timeoutMs: 50 })).outcome, 'timed-out');
  await servePort(site, box, mark);
  await box.pause();
  await expectOutput(box.shell('printf $MARK'), mark);
  for (const child of children > 0 ? await box.fork(children) : []) {
    equal(await child.files.readText('/mark'), mark);
    await child.stop();
  }
}

/** Every other one has a key, and so a record. */
export async function calls({ client }: Site, count: number): Promise<void> {
  for (let index = 0; index < count; index++) {
    const stdin = randomBytes(8).toString('hex');
    const keyed = index % 2 ? { key: stdin } : {};
    await expectOutput(
      client.call({ language: 'python', code: 'print(input())', stdin, ...keyed }),
      `${stdin}\n`,
    );
  }
}

/** A sandbox and a file through E2B's API, and a program through SandboxFusion's. */
export async function gateway({ http, token }: Site): Promise<void> {
  const { E2B_API_KEY = '', SANDBOX_FUSION_URL = '' } = gatewayVariables(http, token);
  const headers = { 'x-api-key': E2B_API_KEY, 'content-type': 'application/json' };
  const post = async (url: string, body: object): Promise<unknown> =>
    JSON.parse(await fetched(url, { method: 'POST', headers, body: JSON.stringify(body) }));
  const made = await post(`${http}/sandboxes`, { templateID: 'base', timeout: 600 });
  const { sandboxID, envdAccessToken } = made as { sandboxID: string; envdAccessToken: string };
  const inside = {
    'e2b-sandbox-id': sandboxID,
    'e2b-sandbox-port': '49983',
    'x-access-token': envdAccessToken,
  };
  equal(await fetched(`${http}/files?path=/etc/hostname`, { headers: inside }), 'sandbox\n');
  await fetched(`${http}/sandboxes/${sandboxID}`, { method: 'DELETE', headers });
  const ran = await post(SANDBOX_FUSION_URL, { language: 'python', code: 'print(6 * 7)' });
  equal((ran as { run_result: { stdout: string } }).run_result.stdout, '42\n');
}
