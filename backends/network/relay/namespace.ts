// Makes a gate's network namespace, and links a sandbox to it. The node's own namespace is never changed.
import { spawn } from 'node:child_process';
import type { Socket as UdpSocket } from 'node:dgram';
import { closeSync, existsSync, fstatSync, openSync, readFileSync, readSync, statSync } from 'node:fs';
import type { Server } from 'node:net';
import { runTool } from '../../host/tools.js';
import { GATE, INSIDE, LINK_BITS } from '../addresses.js';
import { RELAY_PORT } from './ruleset.js';

const HAS_IPV6 = existsSync('/proc/sys/net/ipv6');
const TRAFFIC_BYTES = 8192;

/** It lasts while a descriptor or a socket of it is open. */
export class Namespace {
  constructor(private readonly descriptor: number) {}

  get path(): string {
    return `/proc/${process.pid}/fd/${this.descriptor}`;
  }

  run(program: string, words: readonly string[], input = ''): Promise<string> {
    // nft reads only from a pipe or a file, and Node's "pipes" are sockets.
    const feed = 'input=$1; shift; printf %s "$input" | "$@"';
    return runTool('sh', ['-c', feed, 'sh', input, 'nsenter', `--net=${this.path}`, program, ...words]);
  }

  async configure(commands: readonly string[]): Promise<void> {
    const usable = commands.filter((command) => HAS_IPV6 || !command.includes('::'));
    await this.run('ip', ['-batch', '-'], `${usable.join('\n')}\n`);
  }

  close(): void {
    closeSync(this.descriptor);
  }
}

export interface Premises {
  readonly namespace: Namespace;
  readonly listener: Server;
  readonly dns: UdpSocket;
  readonly dhcp: UdpSocket;
  /** Changes whenever a packet has passed. */
  traffic(): string;
  close(): void;
}

type Handles = [listener: Server, dns: UdpSocket, dhcp: UdpSocket];
const HANDLES = 3;

function premisesOf(pid: number, [listener, dns, dhcp]: Handles): Premises {
  const namespace = new Namespace(openSync(`/proc/${pid}/ns/net`, 'r'));
  const counters = openSync(`/proc/${pid}/net/dev`, 'r');
  return {
    ...{ namespace, listener, dns, dhcp },
    traffic() {
      const text = Buffer.allocUnsafe(TRAFFIC_BYTES);
      return text.toString('latin1', 0, readSync(counters, text, 0, text.length, 0));
    },
    close() {
      listener.close();
      dns.close();
      dhcp.close();
      closeSync(counters);
      namespace.close();
    },
  };
}

/** `program` is program/gate.c. */
export function openPremises(program: string): Promise<Premises> {
  return new Promise((resolve, reject) => {
    const child = spawn(program, [String(RELAY_PORT)], { stdio: ['pipe', 'ignore', 'pipe', 'ipc'] });
    const handles: (Server | UdpSocket)[] = [];
    let complaint = '';
    child.stderr?.on('data', (text: Buffer) => (complaint += text.toString()));
    child.on('message', (_, handle: unknown) => {
      if (handles.push(handle as Server | UdpSocket) < HANDLES) return;
      try {
        resolve(premisesOf(child.pid!, handles as Handles));
        handles.length = 0;
      } catch (error) {
        complaint = String(error);
      }
      child.stdin?.destroy();
    });
    child.on('error', reject).on('close', () => {
      for (const handle of handles) handle.close();
      reject(new Error(`cannot make a network namespace: ${complaint.trim()}`));
    });
  });
}

function addressCommands({ device, mac, ipv4, ipv6 }: typeof GATE, peer: typeof GATE): string[] {
  return [
    `link set ${device} address ${mac} up`,
    `address add ${ipv4}/${LINK_BITS.ipv4} dev ${device}`,
    `address add ${ipv6}/${LINK_BITS.ipv6} dev ${device} nodad`,
    // The kernel learns only 1,024 neighbours for all namespaces together, and DHCP must reach one without an address.
    ...[peer.ipv4, peer.ipv6].map((address) => `neighbour add ${address} lladdr ${peer.mac} dev ${device}`),
  ];
}

const GATE_COMMANDS = [
  'link set lo up',
  ...addressCommands(GATE, INSIDE),
  'route add local 0.0.0.0/0 dev lo table main',
  'route add local ::/0 dev lo table main',
];

export function addTap(gate: Namespace): Promise<void> {
  return gate.configure([`tuntap add dev ${GATE.device} mode tap vnet_hdr`, ...GATE_COMMANDS]);
}

/** `processes` is the file of the guest's cgroup. */
function namespaceOf(processes: string): Namespace {
  const listed = (): string[] => readFileSync(processes, 'utf8').split('\n').filter(Boolean);
  const own = statSync('/proc/self/ns/net').ino;
  for (const pid of listed()) {
    let descriptor: number;
    try {
      descriptor = openSync(`/proc/${pid}/ns/net`, 'r');
    } catch {
      continue; // A child of the guest, which has ended.
    }
    // The second look shows that the process id had not gone to another.
    if (fstatSync(descriptor).ino !== own && listed().includes(pid)) return new Namespace(descriptor);
    closeSync(descriptor);
  }
  throw new Error('the container has no network namespace of its own');
}

export async function addVeth(gate: Namespace, processes: string): Promise<void> {
  const inside = namespaceOf(processes);
  try {
    const pair = `link add ${GATE.device} type veth peer name ${INSIDE.device} netns ${inside.path}`;
    await gate.configure([pair, ...GATE_COMMANDS]);
    const routes = [GATE.ipv4, GATE.ipv6].map((address) => `route add default via ${address}`);
    await inside.configure([...addressCommands(INSIDE, GATE), ...routes]);
  } finally {
    inside.close();
  }
}
