// The run's network: a namespace for each host, joined by a bridge in one more. Nothing is added to the caller's
// namespace. The namespaces have no names, so the kernel removes each, rules and all, with its last process.
import { readdir, readFile, readlink } from 'node:fs/promises';
import { join } from 'node:path';
import { runTool } from '../../backends/host/tools.js';
import { Program } from './program.js';
import { addressOf, HOSTS, type Host, type Site } from './site.js';

type Place = Host | 'switch';

/** Packets from the first host to the second are dropped on arrival, so the sender gets no hint. */
export type Cut = readonly [from: Host, to: Host];

const FILTER =
  'add table ip chaos; add chain ip chaos arriving { type filter hook input priority 0; policy accept; }';

export class Network {
  private readonly holders = new Map<Place, Program>();
  private readonly cuts = new Set<readonly Cut[]>();
  private applying: Promise<unknown> = Promise.resolve();

  constructor(private readonly site: Site) {}

  async open(): Promise<void> {
    for (const place of ['switch', ...HOSTS] as const) await this.hold(place);
    await this.ip('switch', 'link add name hub type bridge', 'link set dev hub up');
    for (const host of HOSTS) {
      const peer = `peer name eth0 netns ${this.holderOf(host).pid}`;
      await this.ip(
        'switch',
        `link add name ${host} type veth ${peer}`,
        `link set dev ${host} master hub up`,
      );
      const address = `address add ${addressOf(host)}/24 dev eth0`;
      await this.ip(host, address, 'link set dev eth0 up', 'link set dev lo up');
      await this.run(host, ['nft', FILTER]);
    }
  }

  /** `ip netns exec` would mount a new /sys, and so hide the cgroups from a node. */
  inside(place: Place, command: readonly string[]): [string, ...string[]] {
    return ['nsenter', `--net=/proc/${this.holderOf(place).pid}/ns/net`, '--', ...command];
  }

  /** Gives the function that mends these cuts, and no others. */
  async cut(cuts: readonly Cut[]): Promise<() => Promise<void>> {
    this.cuts.add(cuts);
    await this.apply(cuts);
    return async () => {
      this.cuts.delete(cuts);
      await this.apply(cuts);
    };
  }

  /** The processes that would keep a namespace alive after `close`. */
  async lodgers(): Promise<string[]> {
    const namespaceOf = (pid: string | number): Promise<string | null> =>
      readlink(`/proc/${pid}/ns/net`).catch(() => null);
    const ours = new Map<string | null, Place>();
    for (const [place, { pid }] of this.holders) ours.set(await namespaceOf(pid), place);
    ours.delete(null);
    const found: string[] = [];
    for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
      const place = ours.get(await namespaceOf(pid));
      if (!place || this.holders.get(place)?.pid === Number(pid)) continue;
      const name = await readFile(`/proc/${pid}/comm`, 'utf8').catch(() => '');
      found.push(`process ${pid} (${name.trim()}) in the network namespace of ${place}`);
    }
    return found;
  }

  async close(): Promise<void> {
    await this.applying;
    await Promise.all([...this.holders.values()].map((holder) => holder.kill()));
  }

  /** The holder speaks only once it is in its new namespace. Until then its id would lead to the caller's. */
  private hold(place: Place): Promise<void> {
    const log = join(this.site.logs, 'network.log');
    return new Promise((resolve, reject) => {
      const holder: Program = new Program({
        command: ['unshare', '--net', 'sh', '-c', 'echo held; read line'],
        log,
        onLine: () => resolve(void this.holders.set(place, holder)),
        onEnd: (how) => reject(new Error(`Cannot make a network namespace (${how}). See ${log}.`)),
      });
    });
  }

  private holderOf(place: Place): Program {
    const holder = this.holders.get(place);
    if (!holder?.running) throw new Error(`The network namespace of ${place} is gone.`);
    return holder;
  }

  private async run(place: Place, command: readonly string[]): Promise<void> {
    const [program, ...args] = this.inside(place, command);
    await runTool(program, args);
  }

  private async ip(place: Place, ...commands: string[]): Promise<void> {
    for (const command of commands) await this.run(place, ['ip', ...command.split(' ')]);
  }

  /** Faults overlap, so each receiver's rules are written anew from all the cuts in force, one change at a time. */
  private apply(changed: readonly Cut[]): Promise<unknown> {
    const write = (host: Host): Promise<void> => {
      const senders = [...this.cuts].flat().filter(([, to]) => to === host);
      const rules = senders.map(([from]) => `add rule ip chaos arriving ip saddr ${addressOf(from)} drop`);
      return this.run(host, ['nft', ['flush chain ip chaos arriving', ...rules].join('; ')]);
    };
    const receivers = [...new Set(changed.map(([, to]) => to))];
    const applied = this.applying.then(() => Promise.all(receivers.map(write)));
    this.applying = applied.catch(() => {});
    return applied;
  }
}
