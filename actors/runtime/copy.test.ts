import t from 'tap';
import { decode, encode } from '../protocol/codec.js';
import { stopped } from '../sandbox/endings.js';
import { settle } from '../supervisor/settle.js';
import { accepted, created, finished, ready } from '../testing/given.js';
import { memoryContext } from '../testing/memory.js';
import { Copy } from './copy.js';

const KEY = 'sandbox.0.default.abc';
const annotated = (values) => ({ type: 'annotated', values });

async function written(...events) {
  const context = memoryContext();
  const copy = new Copy(context, KEY);
  for (const event of events)
    await copy.commit((state) => [typeof event === 'function' ? event(state) : event]);
  return { context, copy };
}

async function replayed(context) {
  const copy = new Copy(context, KEY);
  await copy.catchUp();
  return copy;
}

t.test('an append whose acknowledgement is lost, or that lands late, is stored once', async (t) => {
  const { context, copy } = await written(created(), ready);
  const { append, next } = context.journal;
  context.journal.append = async (...call) => {
    context.journal.append = append;
    await append(...call);
    throw new Error('timeout');
  };
  await copy.commit(() => [accepted(1)]);
  context.journal.append = async (...call) => {
    context.journal.append = append;
    context.journal.next = async () => {
      context.journal.next = next;
      await append(...call);
      return null;
    };
    throw new Error('timeout');
  };
  await copy.commit(() => [finished(1)]);
  t.equal(context.messages.length, 4);
  t.same((await replayed(context)).state, copy.state);
});

t.test('after a conflict it decides again, on what the other wrote', async (t) => {
  const { context, copy } = await written(created(), ready);
  await (await replayed(context)).commit((state) => [stopped('x')(state)]);
  const seen = [];
  await copy.commit((state) => (seen.push(state.phase), state.phase === 'running' ? [accepted(1)] : []));
  t.same(seen, ['running', 'ended']);
  t.equal(context.messages.length, 3);
});

t.test('a stale read after a conflict does not make a live sandbox look purged', async (t) => {
  const { context, copy } = await written(created(), ready);
  await (await replayed(context)).commit(() => [accepted(1)]);
  const { read } = context.journal;
  context.journal.read = async () => ((context.journal.read = read), []);
  await copy.commit((state) => [annotated({ steps: state.info.stepCount })]);
  t.same(copy.state.info.annotations, { steps: 1 });
});

t.test('replay refuses a gap, a repeat, a later format and an unknown event', async (t) => {
  const rewrite = (change) => (messages) =>
    (messages[2].data = encode({ ...decode(messages[2].data), ...change }));
  const damages = [
    [(messages) => messages.splice(1, 1), /counter is 2 where 1 is due/],
    [(messages) => messages.push({ ...messages[2], sequence: 4 }), /counter is 2 where 3 is due/],
    [rewrite({ format: 2 }), /format is 2/],
    [rewrite({ events: [{ type: 'teleported' }] }), /"teleported" is unknown/],
  ];
  for (const [damage, message] of damages) {
    const { context } = await written(created(), ready, accepted(1));
    damage(context.messages);
    await t.rejects(replayed(context), { code: 'internal', blame: 'platform', message });
  }
});

t.test('a purged journal is noticed, and an annotation that raced the purge is passed over', async (t) => {
  const { context, copy } = await written(created(), ready, stopped('x'), annotated({ reward: 1 }));
  await context.journal.purge(KEY, 4);
  t.equal((await replayed(context)).state, null);
  await context.journal.purge(KEY, 5);
  await copy.commit((state) => (state ? [annotated({ reward: 2 })] : []));
  t.same([copy.state, context.messages], [null, []]);
});

t.test('a creation in doubt cannot land once its admission is settled', async (t) => {
  const context = memoryContext();
  const slow = new Copy(context, KEY);
  await settle(context, await replayed(context), 'box1', stopped('x'));
  t.equal(await slow.tryAppend([created()]), false);
  t.equal((await replayed(context)).state, null);
});

t.test('a creation that lands during the settling is ended', async (t) => {
  const context = memoryContext();
  const settling = await replayed(context);
  await new Copy(context, KEY).tryAppend([created()]);
  await settle(context, settling, 'box1', stopped('x'));
  t.equal((await replayed(context)).state.info.status, 'stopped');
});
