import type { Test } from 'tap';
import { NoReply, type Bus, type BusMessage } from '../../actors/ports/bus.js';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';
import { bytes, freshWord, text, type Open } from './samples.js';

const PATIENCE_MS = 60_000;

/** Answers each request with its own text and a "!", and gives the list of what it has heard. */
function echo(bus: Bus, pattern: string, queue?: string): { heard: BusMessage[]; stop(): void } {
  const heard: BusMessage[] = [];
  const handler = (message: BusMessage): void => {
    heard.push(message);
    if (message.replyTo) bus.publish(message.replyTo, bytes(`${text(message.data)}!`));
  };
  return { heard, stop: bus.subscribe(pattern, handler, queue) };
}

export function reasonOf(request: Promise<unknown>): Promise<unknown> {
  return request.then(
    () => 'answered',
    (error) => (error instanceof NoReply ? error.reason : error),
  );
}

/** `open` gives a bus on a healthy network: nothing is lost or doubled. */
export async function busContract(t: Test, open: Open<Bus>): Promise<void> {
  await t.test('each of many requests gets its own reply', async (t) => {
    const bus = await open(t);
    const subject = `contract.${freshWord()}`;
    const { heard } = echo(bus, subject);
    const words = Array.from({ length: 100 }, (_, at) => String(at));
    const replies = await Promise.all(words.map((word) => bus.request(subject, bytes(word), PATIENCE_MS)));
    t.same(
      replies.map(text),
      words.map((word) => `${word}!`),
    );
    t.ok(heard.every(({ replyTo }) => replyTo?.startsWith(`${NODE_INBOX_PREFIX}.`)));
  });

  await t.test('every subscriber hears a message, the publisher too', async (t) => {
    const bus = await open(t);
    const subject = `contract.${freshWord()}`;
    const hearing = [1, 2].map(() => new Promise<BusMessage>((resolve) => bus.subscribe(subject, resolve)));
    bus.publish(subject, bytes('beat'));
    for (const message of await Promise.all(hearing)) {
      t.same([message.subject, message.replyTo, text(message.data)], [subject, null, 'beat']);
    }
  });

  await t.test('a star stands for exactly one word', async (t) => {
    const bus = await open(t);
    const root = `contract.${freshWord()}`;
    echo(bus, `${root}.*.end`);
    const ask = (rest: string): Promise<unknown> =>
      reasonOf(bus.request(`${root}.${rest}`, bytes(''), PATIENCE_MS));
    t.same(await Promise.all(['a.end', 'end', 'a.b.end', 'a.end.more'].map(ask)), [
      'answered',
      ...Array(3).fill('no-responders'),
    ]);
  });

  await t.test('a queue gives each message to one member', async (t) => {
    const bus = await open(t);
    const subject = `contract.${freshWord()}`;
    const members = [1, 2, 3].map(() => echo(bus, subject, 'members'));
    for (let sent = 0; sent < 30; sent++) await bus.request(subject, bytes('x'), PATIENCE_MS);
    t.equal(members.flatMap(({ heard }) => heard).length, 30);
  });

  await t.test('silence is a time-out, and nobody there is no-responders', async (t) => {
    const bus = await open(t);
    const subject = `contract.${freshWord()}`;
    const unsubscribe = bus.subscribe(subject, () => {});
    t.equal(await reasonOf(bus.request(subject, bytes(''), 50)), 'timeout');
    unsubscribe();
    t.equal(await reasonOf(bus.request(subject, bytes(''), PATIENCE_MS)), 'no-responders');
  });
}
