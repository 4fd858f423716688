// What a sandbox may reach, as callers write it. docs/network.md says what each entry means.
import ipaddr from 'ipaddr.js';
import { z } from 'zod';
import { LIMITS } from './limits.js';

/** Inside a sandbox, a service is NAME.rollbox.internal. */
export const INTERNAL_DOMAIN = 'rollbox.internal';
/** The service that every node has: its cluster's NATS. */
export const ROLLBOX_SERVICE = 'rollbox';
export const ROLLBOX_PORT = 4222;
/** Where a sandbox that is allowed that service connects to. */
export const ROLLBOX_URL_INSIDE = `nats://${INTERNAL_DOMAIN}:${ROLLBOX_PORT}`;

export type Address = ipaddr.IPv4 | ipaddr.IPv6;
export type Range = [first: Address, prefixBits: number];
export type Ports = readonly [first: number, last: number];
export const ALL_PORTS: Ports = [1, 65_535];

export type Destination =
  | { readonly kind: 'internet' }
  | { readonly kind: 'service'; readonly name: string }
  /** In lower case. "*.example.com" is every name below that one. */
  | { readonly kind: 'host'; readonly name: string; readonly ports: Ports }
  | { readonly kind: 'range'; readonly range: Range; readonly ports: Ports };

export const SERVICE_NAME = /^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/;
const LABEL = /^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$/;
const NAME_CHARS = 253;
/** These mean the machine itself, which is one thing inside a sandbox and another outside. */
const LOCAL = ['0.0.0.0/8', '127.0.0.0/8', '::/8'].map((text) => ipaddr.parseCIDR(text));

export function contains([first, bits]: Range, address: Address): boolean {
  return first.kind() === address.kind() && address.match(first, bits);
}

export const covers = (outer: Range, [first, bits]: Range): boolean =>
  bits >= outer[1] && contains(outer, first);

export const rangeOf = (address: Address): Range => [address, address.kind() === 'ipv4' ? 32 : 128];

export function isHostName(name: string): boolean {
  const labels = name.split('.');
  // A resolver reads a name that ends in a number, such as 0x7f.1, as an address.
  return (
    name.length <= NAME_CHARS && labels.every((label) => LABEL.test(label)) && /^[a-z]/.test(labels.at(-1)!)
  );
}

function parsePorts(text: string | undefined): Ports {
  if (text === undefined) return ALL_PORTS;
  const [, first = 0, last = first] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(text) ?? [];
  const ports = [Number(first), Number(last)] as const;
  if (ports[0] >= 1 && ports[0] <= ports[1] && ports[1] <= ALL_PORTS[1]) return ports;
  throw new Error('needs a port from 1 to 65535, or a span such as 8000-8100');
}

function parseRange(text: string): Range | null {
  const [, written = '', prefix] = /^([\d.]+|[\da-f.]*:[\da-f:.]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  if (!ipaddr.IPv4.isValidFourPartDecimal(written) && !ipaddr.IPv6.isValid(written)) return null;
  const whole = rangeOf(ipaddr.parse(written));
  if (prefix === undefined) return whole;
  if (Number(prefix) > whole[1]) throw new Error(`has a prefix of more than ${whole[1]} bits`);
  const family = whole[0].kind() === 'ipv4' ? ipaddr.IPv4 : ipaddr.IPv6;
  return [family.networkAddressFromCIDR(text), Number(prefix)];
}

/** Throws an Error whose message goes on from the entry, as in `"x:0" needs a port...`. */
export function parseDestination(entry: string): Destination {
  const text = entry.toLowerCase();
  if (text === 'internet') return { kind: 'internet' };
  if (SERVICE_NAME.test(text) && text !== 'localhost') return { kind: 'service', name: text };
  if (text.includes('://')) throw new Error('is a URL: give only its host and port');
  const [, place = text, span] = /^\[(.*)\](?::(.*))?$/.exec(text) ?? /^([^:]*):([^:]*)$/.exec(text) ?? [];
  const [range, ports] = [parseRange(place), parsePorts(span)];
  if (range) return { kind: 'range', range, ports };
  const name = place.replace(/\.$/, '');
  if (isHostName(name.replace(/^\*\./, ''))) return { kind: 'host', name, ports };
  throw new Error("is not 'internet', a service, a host name, an address or a range");
}

function checkAllowed(destination: Destination): void {
  const isLocal =
    destination.kind === 'range'
      ? LOCAL.some((local) => covers(local, destination.range))
      : destination.kind === 'host' && /(^|\.)localhost$/.test(destination.name);
  if (isLocal) {
    throw new Error(
      "is the sandbox itself. For a server on the node's loopback, start the node with --service NAME=127.0.0.1:PORT and allow NAME",
    );
  }
  if (destination.kind === 'host' && `.${destination.name}`.endsWith(`.${INTERNAL_DOMAIN}`))
    throw new Error("is a service's address: allow the service by its name alone");
}

export function checkDenied(destination: Destination): void {
  if (destination.kind !== 'range' || destination.ports !== ALL_PORTS)
    throw new Error('must be an address or a range, without a port');
}

function entries(check: (destination: Destination) => void): z.ZodArray<z.ZodString> {
  const entry = z
    .string()
    .max(300, { abort: true })
    .superRefine((text, context) => {
      try {
        check(parseDestination(text));
      } catch (error) {
        context.addIssue({ code: 'custom', message: `${JSON.stringify(text)} ${(error as Error).message}` });
      }
    });
  return z.array(entry).max(LIMITS.networkEntries);
}

export const networkFields = { allow: entries(checkAllowed), deny: entries(checkDenied).nullish() };
export const networkRules = z.strictObject(networkFields);

export interface NetworkRules {
  readonly allow: readonly string[];
  /** Addresses and ranges that 'internet' leaves out. */
  readonly deny?: readonly string[] | null;
}

/** How often one thing was refused, as in "tcp 10.0.0.7:22" or "dns example.com". */
export interface Refusal {
  readonly target: string;
  readonly count: number;
}

/** The target under which a sandbox's refusals count once it has too many different ones. */
export const OTHER_TARGETS = 'others';
