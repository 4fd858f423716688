// The three NATS servers and the three nodes: starting them, killing them, and finding what they leave behind.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SILENT } from '../../actors/ports/world.js';
import { idsWithFolders } from '../../backends/container/folders.js';
import { leftovers, removeEverything } from '../../backends/container/index.js';
import { isErrno } from '../../backends/host/tools.js';
import type { Network } from './network.js';
import { Program } from './program.js';
import { addressOf, CLIENT_PORT, CLUSTER_URL, LAYOUT, NODES, ROUTE_PORT, SERVERS } from './site.js';
import type { Host, Site } from './site.js';

const HEARTBEAT_MS = 500;
export const GRACE_MS = 8000;

/** sim/ cannot import the command line, so its caller says where these are. */
export interface Installation {
  /** The words that run `rollbox`. */
  readonly rollbox: readonly string[];
  /** A nats-server that is safe in a cluster. */
  readonly natsServer: string;
  /** A layer store that has the base image. */
  readonly store: string;
}

function serverSettings(server: Host, folder: string): string {
  const routes = SERVERS.map((peer) => `"nats-route://${addressOf(peer)}:${ROUTE_PORT}"`);
  return `server_name: ${server}
listen: "${addressOf(server)}:${CLIENT_PORT}"
jetstream { store_dir: ${JSON.stringify(folder)}, max_file_store: 32GB }
cluster { name: chaos, listen: "${addressOf(server)}:${ROUTE_PORT}", routes: [${routes.join(', ')}] }
`;
}

export class Machines {
  private readonly programs = new Map<Host, Program>();
  private closed = false;

  constructor(
    private readonly site: Site,
    private readonly network: Network,
    private readonly installation: Installation,
    private readonly onCrash: (what: string) => void,
  ) {}

  /** The host's daemon or NATS server. */
  program(host: Host): Program {
    return this.programs.get(host) as Program;
  }

  start(host: Host): void {
    if (this.closed) return;
    const log = join(this.site.logs, `${host}.log`);
    const onEnd = (how: string | null): void => {
      const lastWords = readFileSync(log, 'utf8').trimEnd().split('\n').at(-1) ?? '';
      // A daemon that starts while NATS is away gives up, and relies on its service manager.
      if (lastWords.includes('Cannot connect to NATS')) this.start(host);
      else this.onCrash(`${host} ended by itself (${how ?? 'exit code 0'}): ${lastWords.slice(0, 500)}`);
    };
    const command = host.startsWith('nats') ? this.serverCommand(host) : this.daemonCommand(host);
    const env = { ROLLBOX_HOME: this.site.home(host), ROLLBOX_STORE: this.installation.store };
    this.programs.set(host, new Program({ command: this.network.inside(host, command), env, log, onEnd }));
  }

  /** Ends the daemon and every process in the node's cgroups. Its disk stays as it was, as after a power cut. */
  async powerOff(node: Host): Promise<void> {
    await this.program(node).kill();
    for (; ; await sleep(20)) {
      const lines = await leftovers(this.site.home(node));
      const pids = lines.flatMap((line) => /^process (\d+)$/.exec(line)?.[1] ?? []);
      if (pids.length === 0) return;
      for (const pid of pids) {
        try {
          process.kill(Number(pid), 'SIGKILL');
        } catch (error) {
          if (!isErrno(error, 'ESRCH')) throw error;
        }
      }
    }
  }

  /** The sandboxes that have a folder or a cgroup on a node. */
  async copies(): Promise<string[]> {
    const found: string[] = [];
    for (const node of NODES) {
      const home = this.site.home(node);
      const cgroups = (await leftovers(home)).filter((line) => /^cgroup .*\/s-[^/]+$/.test(line));
      const folders = (await idsWithFolders(home)).map((id) => `the folder of sandbox ${id}`);
      found.push(...[...cgroups, ...folders].map((what) => `${node} kept ${what}`));
    }
    return found;
  }

  /** Runs `rollbox down` on every node, and gives what is left after it. */
  async shutDown(): Promise<string[]> {
    const down = async (node: Host): Promise<string[]> => {
      const home = this.site.home(node);
      const log = join(this.site.logs, `${node}-down.log`);
      const command = this.network.inside(node, [...this.installation.rollbox, 'down']);
      this.program(node).dismiss();
      const how = await new Program({ command, env: { ROLLBOX_HOME: home }, log }).ended;
      const left = (await leftovers(home)).map((what) => `${node} left ${what}`);
      return how ? [`"rollbox down" failed on ${node} (${how}): see ${log}`, ...left] : left;
    };
    const left = (await Promise.all(NODES.map(down))).flat();
    const mounts = readFileSync('/proc/self/mountinfo', 'utf8').split('\n');
    return [
      ...left,
      ...mounts.filter((line) => line.includes(this.site.folder)).map((line) => `mount ${line}`),
    ];
  }

  async killAll(): Promise<void> {
    this.closed = true;
    await Promise.all([...this.programs.values()].map((program) => program.kill()));
  }

  /** By force, however the run went. Call `killAll` first. */
  async removeContainers(): Promise<void> {
    const remove = (node: Host): Promise<void> =>
      removeEverything({ home: this.site.home(node), logger: SILENT });
    for (const outcome of await Promise.allSettled(NODES.map(remove))) {
      if (outcome.status === 'rejected') throw outcome.reason;
    }
  }

  private serverCommand(server: Host): string[] {
    const folder = this.site.home(server);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'server.conf'), serverSettings(server, folder));
    return [this.installation.natsServer, '--config', join(folder, 'server.conf')];
  }

  private daemonCommand(node: Host): string[] {
    return [
      ...[...this.installation.rollbox, 'node', '--node-id', node, '--url', CLUSTER_URL],
      ...['--replicas', `${LAYOUT.replicas}`, '--shards', `${LAYOUT.shardCount}`],
      ...['--heartbeat', `${HEARTBEAT_MS}ms`, '--grace', `${GRACE_MS}ms`, '--log-level', 'debug'],
    ];
  }
}
