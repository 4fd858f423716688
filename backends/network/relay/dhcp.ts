// Tells a system on a user's own disk its address. There is one client and one address, so there is nothing to lease.
import ipaddr from 'ipaddr.js';
import { GATE, INSIDE, LINK_BITS } from '../addresses.js';

const [BOOT_REQUEST, BOOT_REPLY] = [1, 2];
const AT = { yourAddress: 16, serverName: 44, cookie: 236, options: 240 };
const COOKIE = 0x63825363;
const OPTION = { pad: 0, mask: 1, router: 3, dns: 6, lease: 51, type: 53, server: 54, end: 255 };
/** DISCOVER gets OFFER, and REQUEST gets ACK. */
const REPLY_TYPES: Readonly<Record<number, number>> = { 1: 2, 3: 5 };
const FOR_EVER = [255, 255, 255, 255];
const REPLY_BYTES = 300;
export const DHCP_CLIENT_PORT = 68;

const bytesOf = (address: string): number[] => ipaddr.parse(address).toByteArray();

function typeOf(request: Buffer): number {
  for (let at = AT.options; at + 2 < request.length && request[at] !== OPTION.end;) {
    if (request[at] === OPTION.type) return request[at + 2]!;
    at += request[at] === OPTION.pad ? 1 : 2 + request[at + 1]!;
  }
  return 0;
}

/** Null if it needs no answer. */
export function answerDhcp(request: Buffer): Buffer | null {
  const type = REPLY_TYPES[typeOf(request)];
  if (!type || request[0] !== BOOT_REQUEST || request.readUInt32BE(AT.cookie) !== COOKIE) return null;
  const options: [number, number[]][] = [
    [OPTION.type, [type]],
    [OPTION.lease, FOR_EVER],
    [OPTION.mask, ipaddr.IPv4.subnetMaskFromPrefixLength(LINK_BITS.ipv4).toByteArray()],
    ...[OPTION.server, OPTION.router, OPTION.dns].map((code): [number, number[]] => [
      code,
      bytesOf(GATE.ipv4),
    ]),
  ];
  const reply = Buffer.alloc(REPLY_BYTES);
  request.copy(reply, 0, 0, AT.serverName);
  reply[0] = BOOT_REPLY;
  reply.set(bytesOf(INSIDE.ipv4), AT.yourAddress);
  reply.writeUInt32BE(COOKIE, AT.cookie);
  reply.set([...options.flatMap(([code, data]) => [code, data.length, ...data]), OPTION.end], AT.options);
  return reply;
}
