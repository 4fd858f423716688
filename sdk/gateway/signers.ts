// An E2B signed URL names no sandbox: it has only a hash, of which the sandbox's access token is a part. So each node
// keeps the tokens that it has lately seen, tries them, and asks the other nodes to try theirs.
import { createHash, timingSafeEqual } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { z } from 'zod';
import { NoReply, type Bus, type BusMessage } from '../../actors/ports/bus.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { failure, messageOf, RollboxError, valueIn } from '../../actors/protocol/errors.js';
import type { Reply } from '../../actors/protocol/operations.js';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';
import { ENVD_LIMITS } from './envd/limits.js';

/** Anyone can ask for a search, so it rests after hashing this much. */
const CHARS_BETWEEN_RESTS = 64 * 1024;
const PEER_TIMEOUT_MS = 20_000;

/** `digest` is the SHA-256 of `before`, the token and `after`. */
const riddle = z.object({
  before: z.string(),
  after: z.string(),
  digest: z.instanceof(Uint8Array).refine(({ length }) => length === 32),
});
export type Riddle = z.infer<typeof riddle>;

const subjectOf = (node: string): string => `rollbox-cluster.v1.signers.${node}`;

export class Signers {
  readonly #bus: Bus;
  readonly #peers: () => readonly string[];
  /** The latest is last. */
  readonly #tokens = new Set<string>();
  readonly #inTurn = pLimit(1);

  /** `peers` gives the cluster's other nodes. */
  constructor(bus: Bus, node: string, peers: () => readonly string[]) {
    this.#bus = bus;
    this.#peers = peers;
    bus.subscribe(subjectOf(node), (message) => void this.#answer(message));
  }

  /** Only for a token that is known to be genuine. Gives it back. */
  note(token: string): string {
    this.#tokens.delete(token);
    this.#tokens.add(token);
    if (this.#tokens.size > ENVD_LIMITS.signers) this.#tokens.delete(this.#tokens.values().next().value!);
    return token;
  }

  /** Null only if every node has said that it has no such token. */
  async find(question: Riddle): Promise<string | null> {
    const own = await this.#search(question);
    if (own) return own;
    const ask = async (node: string): Promise<string> =>
      (await this.#ask(node, question)) ?? Promise.reject(null);
    try {
      return this.note(await Promise.any(this.#peers().map(ask)));
    } catch (error) {
      const trouble: unknown = (error as AggregateError).errors.find(Boolean);
      if (trouble) throw trouble;
      return null;
    }
  }

  async #search({ before, after, digest }: Riddle): Promise<string | null> {
    if (this.#inTurn.pendingCount >= ENVD_LIMITS.signatureSearches)
      throw failure('overloaded', 'Too many signed URLs are being checked. Try again.');
    return this.#inTurn(async () => {
      const begun = createHash('sha256').update(before);
      let chars = 0;
      for (const token of [...this.#tokens].reverse()) {
        if (
          timingSafeEqual(
            begun
              .copy()
              .update(token + after)
              .digest(),
            digest,
          )
        )
          return token;
        if ((chars += token.length) < CHARS_BETWEEN_RESTS) continue;
        chars = 0;
        await sleep(2);
      }
      return null;
    });
  }

  async #ask(node: string, question: Riddle): Promise<string | null> {
    try {
      const data = await this.#bus.request(subjectOf(node), encode(question), PEER_TIMEOUT_MS);
      return valueIn(decode(data) as Reply<string | null>);
    } catch (error) {
      if (!(error instanceof NoReply)) throw error;
      // A daemon that is down has forgotten its tokens.
      if (error.reason === 'no-responders') return null;
      throw failure('unavailable', `Node ${node} did not say whether it knows this signature. Try again.`);
    }
  }

  async #answer({ replyTo, data }: BusMessage): Promise<void> {
    if (!replyTo?.startsWith(`${NODE_INBOX_PREFIX}.`)) return;
    let reply: Reply<string | null>;
    try {
      reply = { value: await this.#search(riddle.parse(decode(data))) };
    } catch (error) {
      reply = {
        error: (error instanceof RollboxError ? error : failure('internal', messageOf(error))).toJSON(),
      };
    }
    this.#bus.publish(replyTo, encode(reply));
  }
}
