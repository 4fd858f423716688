import t from 'tap';
import { memoryContext } from '../testing/memory.js';
import { Membership } from './membership.js';
import { NodeJournal } from './node-journal.js';

const admitted = (id) => ({ type: 'admitted', id, key: `key-${id}` });

async function opened(context) {
  const membership = new Membership(context);
  await membership.open();
  return membership;
}

t.test('compaction keeps the journal short and loses nothing', async (t) => {
  const context = { ...memoryContext() };
  context.settings = { ...context.settings, compactAfterEntries: 5 };
  const membership = await opened(context);
  await membership.record({ type: 'draining', draining: true });
  for (let number = 0; number < 100; number++) {
    await membership.record(admitted(`box${number}`));
    if (number % 40 !== 0) await membership.record({ type: 'released', id: `box${number}` });
  }
  const { roll } = await opened({ ...context, boot: 'boot2' });
  t.same([[...roll.members.keys()], roll.draining], [['box0', 'box40', 'box80'], true]);
  t.ok(context.messages.length < 15);
});

t.test('the time between two daemons is an outage', async (t) => {
  const context = memoryContext();
  await opened(context);
  const fromMs = context.clock.nowMs();
  const later = { ...context, boot: 'boot2', clock: { ...context.clock, nowMs: () => fromMs + 500 } };
  t.same((await opened(later)).roll.outages, [[fromMs, fromMs + 500]]);
});

t.test('a fenced node admits nothing until it lifts the fence', async (t) => {
  const context = memoryContext();
  const membership = await opened(context);
  let told = 0;
  membership.onFenced = () => told++;
  const survivor = new NodeJournal({ ...context, node: 'node2' }, 'node1');
  await survivor.catchUp();
  await survivor.tryAppend([{ type: 'fenced', by: 'node2' }]);
  t.same([await membership.record(admitted('box1')), told], [false, 1]);
  await membership.unfence();
  t.equal(await membership.record(admitted('box2')), true);
  t.equal(await survivor.tryAppend([{ type: 'swept' }]), false, 'a late sweep cannot drop the new member');
});

t.test('a daemon gives way to a second one under its id', async (t) => {
  const context = memoryContext();
  const fatal = new Promise((resolve) => (context.fatal = resolve));
  const first = await opened(context);
  await opened({ ...context, boot: 'boot2' });
  void first.record(admitted('box1'));
  t.match((await fatal).message, /Another daemon has started as node "node1"/);
});
