// One sandbox's way out. nftables refuses what its rules do not allow, and the rest ends at the sockets here.
import type { RemoteInfo } from 'node:dgram';
import type { Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { messageOf } from '../../../actors/protocol/errors.js';
import { isHostName, type NetworkRules } from '../../../actors/protocol/network.js';
import { INSIDE } from '../addresses.js';
import {
  allowsAddress,
  mayLeadTo,
  policyOf,
  rulesForName,
  type Policy,
  type Surroundings,
} from '../policy.js';
import type { Report } from '../wire.js';
import { Connection, type Hop } from './connection.js';
import { DHCP_CLIENT_PORT, answerDhcp } from './dhcp.js';
import { answerQuery } from './dns.js';
import { Lookups } from './lookups.js';
import { NameTable } from './names.js';
import type { Premises } from './namespace.js';
import { BASE_RULES, LIST_WORDS, allowedRules, readBounced } from './ruleset.js';
import { Tally, showEndpoint } from './tally.js';

export const CONNECTIONS_MAX = 512;
/** A sandbox with more than this has itself to blame if the relay runs out. */
const FAIR_SHARE = 64;
/** So has one that has made more than this lately: each takes one of the node's ports for a minute after its end. */
const FAIR_DIALS = 2048;
const DIALS_MS = 120_000;
const QUERIES_MAX = 512;

/** What a sandbox has dialled. */
interface Call extends Hop {
  readonly name: string | undefined;
}

/** How many more connections the whole relay has descriptors for. */
export interface Room {
  left: number;
}

/** The caller lets no two of its asynchronous methods overlap. */
export class Gate {
  readonly #connections = new Map<Connection, Call>();
  readonly #names = new NameTable();
  readonly #lookups = new Lookups();
  readonly tally = new Tally();
  #policy: Policy = { verdicts: [], internet: [], names: [] };
  #rules: NetworkRules | null = null;
  #trafficSeen = '';
  #queries = 0;
  #dials = { sinceMs: 0, count: 0, before: 0 };
  fault: string | null = null;

  constructor(
    readonly premises: Premises,
    private readonly room: Room,
  ) {
    const fail = (error: Error): void => this.#fail(error.message);
    premises.listener.on('connection', (socket) => this.#accept(socket)).on('error', fail);
    premises.dns.on('message', (query, from) => void this.#answer(query, from)).on('error', fail);
    premises.dhcp.on('error', fail).on('message', (request) => {
      const reply = answerDhcp(request);
      if (reply) premises.dhcp.send(reply, DHCP_CLIENT_PORT, INSIDE.ipv4, () => {});
    });
  }

  /** Without `rules`, the same ones are applied to new surroundings. */
  async apply(around: Surroundings, rules = this.#rules!): Promise<void> {
    const policy = policyOf(rules, around);
    const patterns = (of: Policy): string[] => of.names.map(({ pattern }) => pattern);
    this.#names.pinned = new Set([this.#policy, policy].flatMap(patterns));
    const text = allowedRules(policy, (name) => this.#names.addressOf(name));
    await this.premises.namespace.run('nft', ['-f', '-'], this.#rules ? text : BASE_RULES + text);
    [this.#policy, this.#rules] = [policy, rules];
    for (const [connection, call] of this.#connections)
      if (!this.#allows(call, connection.hop)) connection.cut();
  }

  async report(): Promise<Report> {
    const traffic = this.premises.traffic();
    if (traffic !== this.#trafficSeen) {
      const bounced = readBounced(await this.premises.namespace.run('nft', LIST_WORDS));
      this.tally.merge(bounced, (address) => this.#names.nameAt(address));
      this.#trafficSeen = traffic;
    }
    return { totals: this.tally.totals, fault: this.fault };
  }

  close(): void {
    for (const connection of this.#connections.keys()) connection.cut();
    this.premises.close();
  }

  #fail(why: string): void {
    const { count, before } = this.#dials;
    if (this.#connections.size <= FAIR_SHARE && count + before <= FAIR_DIALS) this.fault ??= why;
  }

  #countDial(): void {
    const { sinceMs, count } = this.#dials;
    const nowMs = performance.now();
    if (nowMs - sinceMs > DIALS_MS / 2)
      this.#dials = { sinceMs: nowMs, count: 0, before: nowMs - sinceMs > DIALS_MS ? 0 : count };
    this.#dials.count++;
  }

  #allows({ name, address, port }: Call, hop: Hop | null): boolean {
    const policy = this.#policy;
    if (name === undefined) return allowsAddress(policy, address, port);
    return rulesForName(policy, name, port).some(
      (rule) => !hop || mayLeadTo(policy, rule, hop.address, hop.port),
    );
  }

  #accept(socket: Socket): void {
    // These are what it dialled, since the listener is transparent. One that is reset already has none.
    const { localAddress, localPort: port } = socket;
    if (!localAddress || !port) return void socket.destroy();
    const address = ipaddr.process(localAddress);
    const call = { address, port, name: this.#names.nameAt(address.toString()) };
    const target = `tcp ${showEndpoint(call.name ?? address.toString(), port)}`;
    const connection = new Connection(socket, () => {
      if (this.#connections.delete(connection)) this.room.left++;
    });
    if (this.room.left <= 0) this.#fail('the relay has run out of open files');
    const isFull = this.room.left <= 0 || this.#connections.size >= CONNECTIONS_MAX;
    if (isFull || !this.#allows(call, null)) {
      this.tally.add(isFull ? `${target} (too many connections)` : target);
      return connection.cut();
    }
    this.#connections.set(connection, call);
    this.room.left--;
    this.#countDial();
    this.#carry(connection, call, target).catch((error: unknown) => {
      this.#fail(messageOf(error));
      connection.cut();
    });
  }

  async #carry(connection: Connection, call: Call, target: string): Promise<void> {
    const hops = call.name === undefined ? [call] : await this.#hopsOf(call.name, call.port);
    const isAllowed = (hop: Hop): boolean => this.#allows(call, hop);
    if (hops.length > 0 && !hops.some(isAllowed)) this.tally.add(`${target} (leads to a closed address)`);
    await connection.carry(hops, isAllowed);
  }

  async #hopsOf(name: string, port: number): Promise<Hop[]> {
    const rules = rulesForName(this.#policy, name, port);
    const routes = rules.flatMap(({ route }) => route ?? []);
    const hops = (routes.length > 0 ? routes : [{ host: name }]).map(async (route) => {
      const addresses = await this.#lookups.of(route.host).catch(() => []);
      return addresses.map((address) => ({ address, port: route.port ?? port }));
    });
    return (await Promise.all(hops)).flat();
  }

  async #resolve(asked: string): Promise<string | null> {
    const [name, policy] = [asked.toLowerCase(), this.#policy];
    const rules = isHostName(name) ? rulesForName(policy, name, null) : [];
    if (rules.length === 0) return (this.tally.add(`dns ${asked}`), null);
    if (rules.some(({ route }) => route)) return this.#names.addressOf(name);
    const addresses = await this.#lookups.of(name);
    if (addresses.some((address) => rules.some((rule) => mayLeadTo(policy, rule, address, null))))
      return this.#names.addressOf(name);
    if (addresses.length > 0) this.tally.add(`dns ${asked} (leads to a closed address)`);
    return null;
  }

  async #answer(query: Buffer, from: RemoteInfo): Promise<void> {
    if (this.#queries >= QUERIES_MAX) return;
    this.#queries++;
    try {
      const reply = await answerQuery(query, (name) => this.#resolve(name));
      this.premises.dns.send(reply, from.port, INSIDE.ipv4, () => {});
    } catch {
      this.tally.add('dns (not a query)');
    } finally {
      this.#queries--;
    }
  }
}
