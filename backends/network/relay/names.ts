// The addresses that stand for host names inside one sandbox. It never learns a name's real address, so allowing a
// name opens no address, and the relay decides where a name leads each time that it is dialled.
import { createHash } from 'node:crypto';
import ipaddr from 'ipaddr.js';
import { NAME_POOL } from '../addresses.js';

const [FIRST, BITS] = ipaddr.IPv4.parseCIDR(NAME_POOL);
const POOL_SIZE = 2 ** (32 - BITS);
const NAMES_MAX = 8192;

function addressAt(index: number): string {
  const [first, second, third] = FIRST.octets;
  return `${first}.${second}.${third! + (index >> 8)}.${index & 255}`;
}

export class NameTable {
  readonly #addresses = new Map<string, string>();
  readonly #names = new Map<string, string>();
  /** These are in nftables' rules, and must keep their addresses. */
  pinned: ReadonlySet<string> = new Set();

  /** Follows from the name, collisions apart, so it is the same in another rollout and after a fork of memory. */
  addressOf(name: string): string {
    const address = this.#addresses.get(name) ?? this.#assign(name);
    this.#addresses.delete(name);
    this.#addresses.set(name, address);
    return address;
  }

  nameAt(address: string): string | undefined {
    return this.#names.get(address);
  }

  #assign(name: string): string {
    for (const [oldest, address] of this.#addresses) {
      if (this.#addresses.size < NAMES_MAX) break;
      if (this.pinned.has(oldest)) continue;
      this.#addresses.delete(oldest);
      this.#names.delete(address);
    }
    let index = createHash('sha256').update(name).digest().readUInt32BE() % POOL_SIZE;
    while (this.#names.has(addressAt(index))) index = (index + 1) % POOL_SIZE;
    this.#names.set(addressAt(index), name);
    return addressAt(index);
  }
}
