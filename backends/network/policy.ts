// Turns a sandbox's rules into an ordered list of verdicts. nftables and the relay both judge by that one list.
import ipaddr from 'ipaddr.js';
import {
  ALL_PORTS,
  INTERNAL_DOMAIN,
  ROLLBOX_PORT,
  ROLLBOX_SERVICE,
  contains,
  covers,
  parseDestination,
  rangeOf,
  type Address,
  type Destination,
  type NetworkRules,
  type Ports,
  type Range,
} from '../../actors/protocol/network.js';
import { RESERVED } from './addresses.js';

export interface Endpoint {
  /** A name or an address. */
  readonly host: string;
  readonly port: number;
}

/** What the operator has told the node. */
export interface NetworkSettings {
  readonly services: Readonly<Record<string, readonly string[]>>;
  /** Ranges that only a service can open. */
  readonly closed: readonly string[];
  readonly nats: readonly Endpoint[];
}

export interface Surroundings extends NetworkSettings {
  /** The addresses of the node and of NATS. */
  readonly guarded: readonly string[];
}

const ranges = (texts: readonly string[]): Range[] => texts.map((text) => ipaddr.parseCIDR(text));

/** A sandbox means itself by these, or they carry another address inside them. */
const NEVER = ranges([
  ...RESERVED,
  '0.0.0.0/8',
  '127.0.0.0/8',
  '224.0.0.0/4',
  '::/8',
  '2001::/32',
  '2002::/16',
  'fe80::/10',
  'ff00::/8',
]);
/** 168.63.129.16 is a cloud's host agent. Of IPv6, all is here but 2000::/3. */
const PRIVATE = ranges([
  ...['10.0.0.0/8', '100.64.0.0/10', '169.254.0.0/16', '172.16.0.0/12', '192.0.0.0/24', '192.168.0.0/16'],
  ...['198.18.0.0/15', '240.0.0.0/4', '168.63.129.16/32', '::/3', '4000::/2', '8000::/1'],
]);
const EVERYWHERE = ranges(['0.0.0.0/0', '::/0']);

export interface Verdict {
  readonly range: Range;
  readonly ports: Ports;
  readonly allows: boolean;
}

export interface NameRule {
  /** A name, "*.name", or "*" for all. */
  readonly pattern: string;
  readonly ports: Ports;
  /** Set where the operator has named it: it is dialled here, wherever that is. No port means the one asked for. */
  readonly route?: { readonly host: string; readonly port?: number };
}

export interface Policy {
  /** The first that fits decides. They cover every address that is not public. */
  readonly verdicts: readonly Verdict[];
  /** What follows them with 'internet'. */
  readonly internet: readonly Verdict[];
  readonly names: readonly NameRule[];
}

type Place = Extract<Destination, { kind: 'range' }>;

const isSingle = ([first, bits]: Range): boolean => bits === rangeOf(first)[1];
const allow = ({ range, ports }: Place): Verdict => ({ range, ports, allows: true });
const refuse = (range: Range): Verdict => ({ range, ports: ALL_PORTS, allows: false });
const refuseAll = (entries: readonly string[]): Verdict[] =>
  entries.map((entry) => refuse((parseDestination(entry) as Place).range));
const placesOf = (all: readonly Destination[]): Place[] => all.filter((one) => one.kind === 'range');

export const hasService = ({ services }: NetworkSettings, name: string): boolean =>
  name === ROLLBOX_SERVICE || Object.hasOwn(services, name);

/** A service that the node no longer has is nothing. */
function partsOf(service: string, { services, nats }: NetworkSettings): Destination[] {
  if (service !== ROLLBOX_SERVICE)
    return Object.hasOwn(services, service) ? services[service]!.map(parseDestination) : [];
  return nats.map(({ host, port }): Destination => {
    const ports = [port, port] as const;
    return ipaddr.isValid(host)
      ? { kind: 'range', range: rangeOf(ipaddr.parse(host)), ports }
      : { kind: 'host', name: host, ports };
  });
}

function namesOf(service: string, parts: readonly Destination[]): NameRule[] {
  return parts.flatMap((part): NameRule[] => {
    if (part.kind !== 'host' && part.kind !== 'range') return [];
    const { ports } = part;
    // Anybody may own a name below an allowed one, so the operator does not vouch for where those lead.
    if (part.kind === 'host' && part.name.startsWith('*')) return [{ pattern: part.name, ports }];
    if (part.kind === 'range' && !isSingle(part.range)) return [];
    const host = part.kind === 'host' ? part.name : part.range[0].toString();
    const alias: NameRule =
      service === ROLLBOX_SERVICE
        ? { pattern: INTERNAL_DOMAIN, ports: [ROLLBOX_PORT, ROLLBOX_PORT], route: { host, port: ports[0] } }
        : { pattern: `${service}.${INTERNAL_DOMAIN}`, ports, route: { host } };
    return part.kind === 'host' ? [alias, { pattern: host, ports, route: { host } }] : [alias];
  });
}

export function policyOf(rules: NetworkRules, around: Surroundings): Policy {
  const asked = rules.allow.map(parseDestination);
  const services = asked.flatMap((one) =>
    one.kind === 'service' ? [[one.name, partsOf(one.name, around)] as const] : [],
  );
  const [vouched, named] = [placesOf(services.flatMap(([, parts]) => parts)), placesOf(asked)];
  const closed = refuseAll(around.closed);
  const guarded = refuseAll(around.guarded);
  const opensPrivate = ({ range }: Place): boolean => PRIVATE.some((block) => covers(block, range));
  const single = ({ range }: Place): boolean => isSingle(range);
  const hasInternet = asked.some(({ kind }) => kind === 'internet');
  const wide = (places: Place[]): Place[] => places.filter((place) => !single(place));
  const isClosed = (place: Place): boolean => closed.some(({ range }) => covers(range, place.range));
  return {
    verdicts: [
      ...NEVER.map(refuse),
      ...[...vouched.filter(single), ...named.filter((place) => single(place) && !isClosed(place))].map(
        allow,
      ),
      ...guarded,
      ...wide(vouched)
        .filter((place) => opensPrivate(place) || isClosed(place))
        .map(allow),
      ...closed,
      ...wide(named).filter(opensPrivate).map(allow),
      ...PRIVATE.map(refuse),
      ...wide([...vouched, ...named])
        .filter((place) => !opensPrivate(place))
        .map(allow),
    ],
    internet: hasInternet
      ? [
          ...refuseAll(rules.deny ?? []),
          ...EVERYWHERE.map((range) => ({ range, ports: ALL_PORTS, allows: true })),
        ]
      : [],
    names: [
      ...services.flatMap(([name, parts]) => namesOf(name, parts)),
      ...asked.flatMap((one) => (one.kind === 'host' ? [{ pattern: one.name, ports: one.ports }] : [])),
      ...(hasInternet ? [{ pattern: '*', ports: ALL_PORTS }] : []),
    ],
  };
}

/** A null port stands for some port. */
const hasPort = ([first, last]: Ports, port: number | null): boolean =>
  port === null || (port >= first && port <= last);

function judge(verdicts: readonly Verdict[], address: Address, port: number | null): boolean | undefined {
  return verdicts.find(({ range, ports }) => hasPort(ports, port) && contains(range, address))?.allows;
}

export function allowsAddress(policy: Policy, address: Address, port: number | null): boolean {
  return judge(policy.verdicts, address, port) ?? judge(policy.internet, address, port) ?? false;
}

export function rulesForName({ names }: Policy, name: string, port: number | null): NameRule[] {
  const isInternal = `.${name}`.endsWith(`.${INTERNAL_DOMAIN}`);
  const fits = (pattern: string): boolean =>
    pattern.startsWith('*') ? !isInternal && name.endsWith(pattern.slice(1)) : pattern === name;
  return names.filter(({ pattern, ports }) => fits(pattern) && hasPort(ports, port));
}

/** Whether a name that fits `rule` may lead to this address. */
export function mayLeadTo(policy: Policy, rule: NameRule, address: Address, port: number | null): boolean {
  if (rule.route) return true;
  if (rule.pattern === '*') return allowsAddress(policy, address, port);
  return judge(policy.verdicts, address, port) ?? true;
}
