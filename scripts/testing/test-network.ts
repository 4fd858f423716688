// Test hosts for a node to reach. Import this first: it runs the program again in network and mount namespaces that
// have no way out, so the machine's own network is never touched, and every node that the test starts is in there.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { TOOL_PATH } from '../../backends/host/tools.js';

const OUTER = 'ROLLBOX_TEST_OUTER_NETWORK';
const here = readlinkSync('/proc/self/ns/net');

if (process.env[OUTER] === undefined || process.env[OUTER] === here) {
  // Signals reach the whole process group. Stay until the program has cleaned up.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => {});
  const words = ['--net', '--mount', '--propagation', 'slave', ...process.argv];
  const { status, error } = spawnSync('unshare', words, {
    stdio: 'inherit',
    env: { ...process.env, [OUTER]: here },
  });
  if (error) throw error;
  process.exit(status ?? 1);
}

function run(program: string, ...words: string[]): string {
  return execFileSync(program, words, { env: { PATH: TOOL_PATH }, encoding: 'utf8' });
}

const folder = mkdtempSync(join(tmpdir(), 'rollbox-network-'));
process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
const names = new Map<string, readonly string[]>([['localhost', ['127.0.0.1']]]);

/** Makes the node's resolver give these addresses for `name` from now on. */
export function setName(name: string, ...addresses: string[]): void {
  names.set(name, addresses);
  const lines = [...names].flatMap(([one, all]) => all.map((address) => `${address} ${one}\n`));
  writeFileSync(join(folder, 'hosts'), lines.join(''));
}

setName('localhost', '127.0.0.1');
writeFileSync(join(folder, 'nsswitch.conf'), 'passwd: files\ngroup: files\nhosts: files\n');
for (const file of ['hosts', 'nsswitch.conf'])
  run('mount', '--no-mtab', '--bind', join(folder, file), `/etc/${file}`);
run('ip', 'link', 'set', 'lo', 'up');

/** The node's own addresses, as test hosts see it. Both look public. */
export const NODE_ADDRESS = '198.51.100.1';
export const NODE_ADDRESS_V6 = '2001:db8:1::1';
run('ip', 'address', 'add', NODE_ADDRESS, 'dev', 'lo');
run('ip', 'address', 'add', NODE_ADDRESS_V6, 'dev', 'lo');

/** Gives the node more public addresses, which answer although no running interface lists them. */
export function addQuietAddresses(): string[] {
  run('ip', 'link', 'add', 'quiet', 'up', 'type', 'veth', 'peer', 'name', 'unplugged');
  run('ip', 'address', 'add', '192.0.2.1', 'dev', 'quiet');
  run('ip', 'route', 'add', 'local', '192.0.2.128/25', 'dev', 'lo');
  return ['192.0.2.1', '192.0.2.200'];
}

/** The interfaces, routes and nftables rules of the node's namespace. */
export function nodeNetworking(): string {
  const links = run('ip', '-oneline', 'link').match(/^\d+: [^:]+/gm);
  return [links?.join('\n'), run('ip', 'route'), run('nft', 'list', 'ruleset')].join('\n');
}

let hostCount = 0;

export interface TestHost {
  /** The command that runs `words` on it. */
  inside(words: readonly string[]): [program: string, args: string[]];
}

/** A network namespace with these addresses, which only the node can reach. It goes with the test. */
export async function addHost(
  t: { teardown(work: () => unknown): void },
  addresses: readonly string[],
): Promise<TestHost> {
  const holder = spawn('unshare', ['--net', 'sh', '-c', 'echo; read line'], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  t.teardown(() => holder.stdin.destroy());
  await once(holder.stdout, 'data');
  const [device, enter] = [`host${++hostCount}`, `--net=/proc/${holder.pid}/ns/net`];
  const batch = (commands: string[], ...before: string[]): void => {
    const [program, ...words] = [...before, 'ip', '-batch', '-'] as [string, ...string[]];
    execFileSync(program, words, { env: { PATH: TOOL_PATH }, input: `${commands.join('\n')}\n` });
  };
  const add = (address: string, to: string): string =>
    `address add ${address} dev ${to}${address.includes(':') ? ' nodad' : ''}`;
  batch([
    `link add ${device} type veth peer name eth0 netns ${holder.pid}`,
    `link set ${device} up`,
    add('fe80::1/64', device),
    ...addresses.map(
      (address) =>
        `route add ${address} dev ${device} src ${address.includes(':') ? NODE_ADDRESS_V6 : NODE_ADDRESS}`,
    ),
  ]);
  const own = ['link set lo up', 'link set eth0 up', ...addresses.map((address) => add(address, 'eth0'))];
  batch(
    [...own, `route add ${NODE_ADDRESS} dev eth0`, `route add ${NODE_ADDRESS_V6} via fe80::1 dev eth0`],
    'nsenter',
    enter,
  );
  return { inside: (words) => ['nsenter', [enter, ...words]] };
}
