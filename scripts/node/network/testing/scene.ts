// A node with two test hosts: a package mirror, and another with addresses of every kind.
import { addHost, setName } from '../../../testing/test-network.js';
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Test } from 'tap';
import { sha256 } from '../../../../actors/protocol/codec.js';
import type { Client, Process, Sandbox } from '../../../../sdk/index.js';
import { TestNode, until } from '../../../testing/test-node.js';

export const MIRROR = '10.77.0.2';
export const OTHER = {
  public: '203.0.113.9',
  private: '10.77.0.9',
  linkLocal: '169.254.77.9',
  publicV6: '2001:db8:2::9',
  privateV6: 'fd77::9',
};
const SERVER = fileURLToPath(new URL('host-server.js', import.meta.url));

function makeRepository(folder: string): void {
  const control = 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Rollbox\nDescription: a test\n';
  for (const part of ['DEBIAN', 'usr/bin']) mkdirSync(join(folder, 'greet', part), { recursive: true });
  writeFileSync(join(folder, 'greet/DEBIAN/control'), control);
  writeFileSync(join(folder, 'greet/usr/bin/greet'), '#!/bin/sh\necho hello\n', { mode: 0o755 });
  execFileSync('dpkg-deb', ['-Zgzip', '--root-owner-group', '--build', 'greet', 'greet.deb'], {
    cwd: folder,
  });
  const archive = readFileSync(join(folder, 'greet.deb'));
  writeFileSync(
    join(folder, 'Packages'),
    `${control}Filename: greet.deb\nSize: ${archive.length}\nSHA256: ${sha256(archive)}\n`,
  );
}

export interface Scene {
  readonly node: TestNode;
  readonly client: Client;
  /** How many /hold requests are open at a test host. */
  held(address: string): Promise<number>;
}

/** Every host, the node too, answers on ports 8080 and 8081. */
export async function openScene(
  t: Test,
  args: readonly string[] = [],
  node = new TestNode(t),
): Promise<Scene> {
  makeRepository(node.folder);
  const hosts = [await addHost(t, [MIRROR]), await addHost(t, Object.values(OTHER))];
  const words = [SERVER, node.folder, '8080', '8081'];
  const servers = [
    ...hosts.map((host) => node.launch(...host.inside([process.execPath, ...words]))),
    node.launch(process.execPath, words),
  ];
  setName('mirror.test', MIRROR);
  setName('other.test', OTHER.public);
  await node.up(['--service', 'debian=mirror.test:8080', ...args]);
  await until('the test hosts listen', () => servers.every(({ printed }) => printed.stdout));
  const held = async (address: string): Promise<number> =>
    Number(await (await fetch(`http://${address}:8080/held`)).text());
  return { node, client: await node.connect(), held };
}

const PROBE = `for place; do
  host=\${place%:*}; host=\${host#[}; host=\${host%]}
  if said=$( { exec 3<>"/dev/tcp/$host/\${place##*:}" && printf 'GET /held HTTP/1.0\\r\\n\\r\\n' >&3 && read -r line <&3; } 2>&1 )
  then echo open
  else case $said in *refused*) echo refused;; *'not known'*) echo unknown;; *nreachable*) echo no-route;; *) echo reset;; esac
  fi
done`;

export type Reach = 'open' | 'refused' | 'unknown' | 'no-route' | 'reset';

/** Dials each HOST:PORT once from inside, and checks what came of it. 'refused' is nftables' doing, 'reset' the relay's. */
export async function expectReach(t: Test, box: Sandbox, expected: Record<string, Reach>): Promise<void> {
  const places = Object.keys(expected);
  const lines = (await box.exec(['bash', '-c', PROBE, 'probe', ...places])).stdout.trim().split('\n');
  t.strictSame(Object.fromEntries(places.map((place, at) => [place, lines[at]])), expected);
}

/** A process that waits on an open connection, and so ends only when that does. */
export async function hold(box: Sandbox, host: string): Promise<Process> {
  const script = `exec 3<>/dev/tcp/${host}/8080; printf 'GET /hold HTTP/1.0\\r\\n\\r\\n' >&3; exec cat <&3`;
  const process = await box.spawn(['bash', '-c', script]);
  for await (const { text } of process.output()) if (text.includes('held')) break;
  return process;
}

export async function refusedOf(client: Client, name: string): Promise<Record<string, number>> {
  const totals: Record<string, number> = {};
  for (const event of (await client.history(name)).events) {
    if (event.type !== 'refused') continue;
    for (const { target, count } of event.attempts) totals[target] = (totals[target] ?? 0) + count;
  }
  return totals;
}
