// One sandbox's questions to the node's resolver. It gets a small share, so a slow domain holds up no other sandbox.
import { lookup } from 'node:dns/promises';
import ipaddr from 'ipaddr.js';
import pLimit from 'p-limit';
import type { Address } from '../../../actors/protocol/network.js';
import { isErrno } from '../../host/tools.js';

const AT_ONCE = 4;
const WAITING_MAX = 256;

/** IPv4 comes first. None if there is no such name. Throws if the resolver cannot tell. */
export async function addressesOf(host: string): Promise<Address[]> {
  try {
    const found = await lookup(host, { all: true });
    // This also unwraps an IPv4 address that is written as IPv6.
    return found
      .sort((left, right) => left.family - right.family)
      .map(({ address }) => ipaddr.process(address));
  } catch (error) {
    if (isErrno(error, 'ENOTFOUND')) return [];
    throw error;
  }
}

export class Lookups {
  readonly #limit = pLimit(AT_ONCE);
  readonly #underWay = new Map<string, Promise<Address[]>>();

  async of(host: string): Promise<Address[]> {
    if (!this.#underWay.has(host)) {
      if (this.#underWay.size >= WAITING_MAX) throw new Error('too many names are being looked up');
      const found = this.#limit(addressesOf, host).finally(() => this.#underWay.delete(host));
      this.#underWay.set(host, found);
    }
    return this.#underWay.get(host)!;
  }
}
