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

t.test("a node's journal in format 1 replays, whole and from its snapshot", async (t) => {
  const messages = sample('journal-format-1.txt');
  for (const kept of [messages, messages.slice(-2)]) {
    const journal = new NodeJournal(memoryContext(kept), 'node1');
    await journal.catchUp();
    t.same([...journal.roll.members.keys()], ['box2']);
    t.match(journal.roll, { boot: 'boot2', draining: true, fenced: false, outages: [[1, 2]] });
  }
});
