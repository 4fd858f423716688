// Journals as released formats wrote them. A sample is never regenerated: a new format adds its own.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { sandboxKey } from '../protocol/subjects.js';
import { NodeJournal } from '../supervisor/node-journal.js';
import { memoryContext } from '../testing/memory.js';
import { Copy } from './copy.js';

function sample(name) {
  const lines = readFileSync(new URL(`../../../actors/testing/samples/${name}`, import.meta.url), 'utf8');
  return lines
    .trim()
    .split('\n')
    .map((line) => line.split(' '))
    .map(([sequence, key, data]) => ({ sequence: Number(sequence), key, data: Buffer.from(data, 'base64') }));
}

t.test("a sandbox's journal in format 1 replays", async (t) => {
  const copy = new Copy(
    memoryContext(sample('journal-format-1.txt')),
    sandboxKey('default', 'run7/task42', 4),
  );
  await copy.catchUp();
  t.match(copy.state, {
    info: {
      id: 'box2',
      attempt: 2,
      status: 'lost',
      memoryMb: 128,
      stepCount: 4,
      annotations: { reward: 0.5 },
    },
    token: 'third',
    replacedTokens: ['first', 'second'],
    positions: 3,
  });
  t.equal(copy.attempt(1).info.status, 'restarted');
  t.same([copy.steps.numberOf({ key: 'turn-1' }), copy.steps.numberOf({ position: 1 })], [1, 2]);
  const { result } = await copy.eventAt(copy.steps.finishedAt(2), 'step-finished');
  t.match(result, { exitCode: 3, stderr: { blob: 'step-2-stderr', sizeBytes: 70000 } });
  t.equal(Buffer.from(result.stdout).toString('hex'), '61ff0062');
  t.equal(copy.steps.finishedAt(4), 0);
});

t.test('snapshots and forks in format 1 replay, also from the middle of a fork', async (t) => {
  const messages = sample('journal-format-1-forks.txt');
  async function replay(name, kept = messages) {
    const copy = new Copy(memoryContext(kept), sandboxKey('default', name, 4));
    await copy.catchUp();
    return copy;
  }
  const parent = await replay('run7/task42');
  const child = await replay('run7/task42/fork-4.1');
  const resultOf = async (step) =>
    (await parent.eventAt(parent.steps.finishedAt(step), 'step-finished')).result;
  t.has(parent.state.info, { status: 'stopped', stepCount: 4 });
  t.match(await resultOf(2), { kind: 'image', image: /^sha256:[0-9a-f]{64}$/ });
  t.has(await resultOf(4), {
    kind: 'children',
    children: [{ name: 'run7/task42/fork-4.0' }, { name: 'run7/task42/fork-4.1', id: child.state.info.id }],
  });
  t.has(child.state.info, {
    parent: { name: 'run7/task42', id: parent.state.info.id, step: 4, index: 1 },
    labels: { job: 'run7', group: 'g' },
  });
  t.has(child.state.spec, { diskMb: 64, shellInit: 'cd /tmp' });

  const { open, captures } = (await replay('run7/task42', messages.slice(0, 11))).state;
  t.has(open, [{ number: 4, action: { kind: 'fork', count: 2 } }]);
  t.same(captures, [{ type: 'captured', number: 4, image: child.state.spec.image }]);
  t.equal(child.state.spec.image.layers.length, 2);
});

t.test("a node's journal in format 1 replays, whole and from its snapshot", async (t) => {
  const messages = sample('journal-format-1.txt');
  for (const kept of [messages, messages.slice(-2)]) {
    const journal = new NodeJournal(memoryContext(kept), 'node1');
    await journal.catchUp();
    t.same([...journal.roll.members.keys()], ['box2']);
    t.match(journal.roll, { boot: 'boot2', draining: true, fenced: false, outages: [[1, 2]] });
  }
});
