// Answers a sandbox's DNS queries. None is passed on: for an allowed name the node makes a look-up of its own.
import {
  AUTHORITATIVE_ANSWER,
  RECURSION_AVAILABLE,
  RECURSION_DESIRED,
  decode,
  encode,
  type Packet,
} from 'dns-packet';

const [SERVER_FAILURE, NO_SUCH_NAME] = [2, 3];
const TTL_SECONDS = 5;

/** `resolve` gives a name's IPv4 address, or null if it has none. Throws if the bytes are no query. */
export async function answerQuery(
  query: Buffer,
  resolve: (name: string) => Promise<string | null>,
): Promise<Buffer> {
  const { id, type, flags = 0, questions = [] } = decode(query);
  const [question] = questions;
  if (type !== 'query' || !question || questions.length > 1) throw new Error('not one question');
  const reply = (code: number, answers: Packet['answers'] = []): Buffer => {
    const all = (flags & RECURSION_DESIRED) | RECURSION_AVAILABLE | AUTHORITATIVE_ANSWER | code;
    return encode({ id, type: 'response', flags: all, questions, answers });
  };
  const data = await resolve(question.name).catch(() => undefined);
  if (!data) return reply(data === null ? NO_SUCH_NAME : SERVER_FAILURE);
  return reply(0, question.type === 'A' ? [{ type: 'A', name: question.name, ttl: TTL_SECONDS, data }] : []);
}
