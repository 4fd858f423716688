// The daemon's side of its sandboxes' networks. Until one has a network, nothing runs and nothing is needed.
import type { Placement } from '../../actors/ports/backend.js';
import { failure, messageOf, type RollboxError } from '../../actors/protocol/errors.js';
import {
  ROLLBOX_SERVICE,
  parseDestination,
  type NetworkRules,
  type Refusal,
} from '../../actors/protocol/network.js';
import type { BackendKind } from '../../actors/protocol/options.js';
import type { CgroupTree } from '../host/cgroup-tree.js';
import { buildProgram } from '../host/programs.js';
import { SandboxCgroups } from '../host/sandbox-cgroups.js';
import { type NetworkSettings, hasService } from './policy.js';
import { RelayEnded, RelayLink } from './relay-link.js';

export interface NetworksOptions {
  readonly home: string;
  readonly store: string;
  /** For the relay's socket and log. */
  readonly folder: string;
  readonly tree: CgroupTree;
  readonly settings: NetworkSettings;
  /** Installs the system's packages, on first use. */
  readonly install?: () => Promise<void>;
}

export type Listener = Pick<Placement, 'onGone' | 'onRefused'>;

const failed = (why: string): string => `its network failed (${why})`;
const lost = (why: string): RollboxError => failure('lost', `${failed(why)}.`);

export class Networks {
  readonly #kinds = new Map<string, BackendKind>();
  readonly #listeners = new Map<string, Listener>();
  #link: Promise<RelayLink> | null = null;

  private constructor(private readonly options: NetworksOptions) {}

  /** Takes up the relay that an earlier daemon has left, if there is one. */
  static async open(options: NetworksOptions): Promise<Networks> {
    const networks = new Networks(options);
    const link = await RelayLink.find(options.folder);
    if (!link) return networks;
    await networks
      .#use(async () => link)
      .catch((error: unknown) => {
        if (!(error instanceof RelayEnded)) throw error;
      });
    return networks;
  }

  has(id: string): boolean {
    return this.#kinds.has(id);
  }

  list(kind: BackendKind): string[] {
    return [...this.#kinds].flatMap(([id, its]) => (its === kind ? [id] : []));
  }

  /** Holds until `remove`, and so for a network that the sandbox gets later. */
  listen(id: string, { onGone, onRefused }: Listener): void {
    this.#listeners.set(id, { onGone, onRefused });
  }

  requireServices({ allow }: NetworkRules): void {
    const { settings } = this.options;
    for (const one of allow.map(parseDestination)) {
      if (one.kind !== 'service' || hasService(settings, one.name)) continue;
      const known = [ROLLBOX_SERVICE, ...Object.keys(settings.services)].join(', ');
      throw failure(
        'invalid',
        `Its node has no service "${one.name}", only: ${known}. Start the node with --service ${one.name}=HOST:PORT, or allow a host, as in "${one.name}:443".`,
      );
    }
  }

  /** Gives the gate's namespace. A container must be running. */
  async set(id: string, kind: BackendKind, rules: NetworkRules): Promise<string> {
    this.requireServices(rules);
    const { install, folder, tree } = this.options;
    const processes = kind === 'container' ? new SandboxCgroups(tree, id).guestProcesses : null;
    try {
      const link = await (this.#link ??
        this.#use(async () => (await install?.(), RelayLink.start(folder, tree))));
      const namespace = await link.ask('set', { id, kind, rules, processes });
      this.#kinds.set(id, kind);
      return namespace;
    } catch (error) {
      if (error instanceof RelayEnded) throw lost(error.message);
      throw failure(
        'start-failed',
        `The network could not be set up (${messageOf(error)}). Run "rollbox doctor" on its node.`,
      );
    }
  }

  async refusals(id: string): Promise<readonly Refusal[]> {
    const report = await this.#link
      ?.then((link) => link.ask('refusals', { id }))
      .catch((error: unknown) => ({ totals: [], fault: messageOf(error) }));
    if (!report || report.fault !== null) throw lost(report?.fault ?? "the node's network relay has ended");
    return report.totals;
  }

  async remove(id: string): Promise<void> {
    this.#listeners.delete(id);
    if (!this.has(id)) return;
    await (await this.#link)?.ask('remove', { id });
    this.#kinds.delete(id);
  }

  #use(reach: () => Promise<RelayLink>): Promise<RelayLink> {
    const { home, store, settings } = this.options;
    const greeted = (async () => {
      const program = await buildProgram({ home, store }, { name: 'gate', owner: 'network' });
      const link = await reach();
      const gates = await link.ask('hello', { settings, program });
      for (const [id, kind] of Object.entries(gates)) this.#kinds.set(id, kind);
      link.onEnd = () => this.#ended();
      link.onReport = (id, { totals, fault }) =>
        fault === null ? this.#listeners.get(id)?.onRefused?.(totals) : this.#lose(id, fault);
      return link;
    })();
    greeted.catch(() => (this.#link = null));
    return (this.#link = greeted);
  }

  /** Their connections are gone, and a command that failed for that must not count as the model's. */
  #ended(): void {
    const ids = [...this.#kinds.keys()];
    this.#link = null;
    this.#kinds.clear();
    for (const id of ids) this.#lose(id, "the node's network relay has ended");
  }

  #lose(id: string, why: string): void {
    this.#listeners.get(id)?.onGone(failed(why));
  }
}
