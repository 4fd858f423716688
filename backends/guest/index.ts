import { failure, messageOf } from '../../actors/protocol/errors.js';
import { GuestClient } from './client.js';
import { Link, lostError, meansGone } from './link.js';
import type { ConnectedGuest, GuestOptions } from './options.js';
import type { Greeting } from './replies.js';
import { Secrets } from './secrets.js';
import { Nonsense, PROTOCOL_VERSION } from './wire.js';

export type { ConnectedGuest, GuestOptions, Inheritance, Review, StepFacts, Witness } from './options.js';

/** A guest that dies with the hello unread resets the connection. The next try finds out that it is gone. */
const TRIES = 3;

async function dial(link: Link, mode: 'fresh' | 'adopt'): Promise<Greeting> {
  for (let tries = 1; ; tries++) {
    try {
      return await link.dial(mode);
    } catch (error) {
      if (tries === TRIES || meansGone(error) || error instanceof Nonsense) throw error;
    }
  }
}

async function greet(options: GuestOptions): Promise<GuestClient | null> {
  const link = new Link(options);
  const fresh = options.openSteps === null;
  let problem: string;
  try {
    const greeting = await dial(link, fresh ? 'fresh' : 'adopt');
    if (greeting.verdict === 'welcome') {
      return new GuestClient(link, options, greeting.highWater, Secrets.fromMemo(greeting.memo));
    }
    if (greeting.verdict !== 'other-version') return null;
    problem = `it speaks protocol ${greeting.version}, and this node ${PROTOCOL_VERSION}. Upgrade the node`;
  } catch (error) {
    link.end('detached');
    if (meansGone(error) || error instanceof Nonsense) {
      if (!fresh) return null;
      throw lostError(`its guest did not start (${messageOf(error)})`);
    }
    problem = messageOf(error);
  }
  throw failure('unavailable', `Cannot reach the guest of sandbox ${options.placement.id}: ${problem}.`);
}

/**
 * Null if the guest is another incarnation or, on adoption, gone. Rejects with `lost` if a fresh one is gone, with
 * `invalid` if its image can start no command, and with `unavailable` if it cannot be reached yet.
 */
export async function connectGuest(options: GuestOptions): Promise<ConnectedGuest | null> {
  const guest = await greet(options);
  try {
    if (options.openSteps === null) await guest?.requireFitImage();
    return guest;
  } catch (error) {
    guest?.close();
    throw error;
  }
}
