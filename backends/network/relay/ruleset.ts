// A gate's nftables rules. Every address is local in a gate and nothing is forwarded, so the input hook sees all.
import { z } from 'zod';
import ipaddr from 'ipaddr.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import { ALL_PORTS, OTHER_TARGETS, rangeOf } from '../../../actors/protocol/network.js';
import { GATE, NAME_POOL } from '../addresses.js';
import type { Policy, Verdict } from '../policy.js';

export const RELAY_PORT = 1;
const TABLE = 'inet rollbox';
/** Of new connections, and again of DNS queries. The rest are dropped, and the sandbox sends them again. */
const RATE = 'limit rate over 500/second burst 2000 packets';

const counted = (name: string, type: string): string =>
  `set ${name} { type ${type}; flags dynamic; size ${LIMITS.refusedTargets}; counter; }`;

export const BASE_RULES = `table ${TABLE} {
  ${counted('ports4', 'inet_proto . ipv4_addr . inet_service')}
  ${counted('ports6', 'inet_proto . ipv6_addr . inet_service')}
  ${counted('hosts4', 'inet_proto . ipv4_addr')}
  ${counted('hosts6', 'inet_proto . ipv6_addr')}
  counter ${OTHER_TARGETS} {}
  chain bounce {
    meta l4proto tcp reject with tcp reset
    reject
  }
  chain refuse {
    tcp flags & (syn | ack) != syn goto bounce
    meta l4proto { tcp, udp } update @ports4 { meta l4proto . ip daddr . th dport } goto bounce
    meta l4proto { tcp, udp } update @ports6 { meta l4proto . ip6 daddr . th dport } goto bounce
    meta l4proto != { tcp, udp } update @hosts4 { meta l4proto . ip daddr } goto bounce
    meta l4proto != { tcp, udp } update @hosts6 { meta l4proto . ip6 daddr } goto bounce
    counter name ${OTHER_TARGETS} goto bounce
  }
  chain allowed {}
  chain divert {
    type filter hook prerouting priority mangle;
    meta l4proto tcp tproxy to :${RELAY_PORT}
  }
  chain input {
    type filter hook input priority filter; policy drop;
    icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
    ip daddr { ${GATE.ipv4}, 255.255.255.255 } udp dport 67 limit rate 10/second accept
    meta pkttype != host drop
    ip daddr ${GATE.ipv4} icmp type destination-unreachable drop
    ip daddr ${GATE.ipv4} udp dport 53 ${RATE} drop
    ip daddr ${GATE.ipv4} udp dport 53 accept
    tcp flags & (syn | ack) == syn ${RATE} drop
    meta l4proto tcp jump allowed
    goto refuse
  }
  chain forward {
    type filter hook forward priority filter; policy drop;
  }
}
`;

function ruleOf({ range: [first, bits], ports, allows }: Verdict): string {
  const family = first.kind() === 'ipv4' ? 'ip' : 'ip6';
  const span = ports === ALL_PORTS ? '' : ` tcp dport ${[...new Set(ports)].join('-')}`;
  return `add rule ${TABLE} allowed ${family} daddr ${first.toString()}/${bits}${span} ${allows ? 'accept' : 'return'}\n`;
}

/** One transaction. The rules keep no state, so they judge every packet of a connection that is open too. */
export function allowedRules(policy: Policy, addressOf: (name: string) => string): string {
  const names = policy.names.map(({ pattern, ports }): Verdict => {
    const range = pattern.startsWith('*')
      ? ipaddr.parseCIDR(NAME_POOL)
      : rangeOf(ipaddr.parse(addressOf(pattern)));
    return { range, ports, allows: true };
  });
  return `flush chain ${TABLE} allowed\n${[...names, ...policy.verdicts, ...policy.internet].map(ruleOf).join('')}`;
}

export const LIST_WORDS = ['--json', 'list', 'table', ...TABLE.split(' ')];

const packets = z.object({ packets: z.number() });
const key = z.object({ concat: z.tuple([z.coerce.string(), z.string(), z.number().optional()]) });
const element = z.object({ elem: z.object({ val: key, counter: packets }) });
const listing = z.object({
  nftables: z.array(
    z.object({
      set: z.object({ elem: z.array(element).optional() }).optional(),
      counter: packets.optional(),
    }),
  ),
});

const PROTOCOLS: Readonly<Record<string, string>> = {
  1: 'icmp',
  6: 'tcp',
  17: 'udp',
  58: 'icmp',
  'ipv6-icmp': 'icmp',
};

export interface Bounced {
  /** Null for all that found no room in a set. */
  readonly to: { readonly protocol: string; readonly address: string; readonly port?: number } | null;
  readonly count: number;
}

export function readBounced(json: string): Bounced[] {
  return listing.parse(JSON.parse(json)).nftables.flatMap(({ set, counter }): Bounced[] => {
    if (counter) return [{ to: null, count: counter.packets }];
    return (set?.elem ?? []).map(({ elem }) => {
      const [protocol, address, port] = elem.val.concat;
      return {
        to: { protocol: PROTOCOLS[protocol] ?? protocol, address, port },
        count: elem.counter.packets,
      };
    });
  });
}
