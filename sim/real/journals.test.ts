import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import { commandAnswer } from './evidence.js';
import { readJournals } from './journals.js';

const OUTPUT = Buffer.from('1 77\nmore');
const EXITED = { kind: 'command', outcome: 'exited', exitCode: 0 } as const;

const created = { type: 'created', id: 'box', name: 'a1/1', node: 'node1', caller: 'a-1' };
const opened = { type: 'opened', caller: 'a-2' };
const accepted = { type: 'step-accepted', number: 1, position: 1, caller: 'a-1', action: { command: 'x' } };
const finished = (stdout: unknown = OUTPUT) => ({
  type: 'step-finished',
  number: 1,
  result: { ...EXITED, stdout },
});
const inBlob = (blob: string) => finished({ blob, sizeBytes: OUTPUT.length });
const ended = { type: 'ended', reason: 'stopped', error: null };

/** One event an entry, and one entry a page. */
function read(events: object[], counters = events.map((_, index) => index)) {
  const stored = events.map((event, index) => ({
    key: 'key',
    sequence: index + 1,
    data: Buffer.from(encode({ counter: counters[index], atMs: index, events: [event] })),
  }));
  return readJournals({
    journal: { shardCount: 1, scan: async (_shard, after) => stored.slice(after, after + 1) },
    blobs: { get: async ({ blob }) => (blob === 'kept' ? OUTPUT : null) },
  });
}

t.test('a journal becomes a trajectory, with its blobs read', async (t) => {
  const { trajectories, journalFlaws } = await read([created, opened, accepted, inBlob('kept'), ended]);
  t.same(journalFlaws, []);
  t.has(trajectories, [{ sandbox: 'box', holders: ['a-1', 'a-2'], end: { reason: 'stopped', atMs: 4 } }]);
  t.same(trajectories[0].steps, [
    {
      id: '1',
      counted: true,
      caller: 'a-1',
      holder: 'a-2',
      answer: commandAnswer(EXITED, OUTPUT),
      error: null,
    },
  ]);
});

t.test('each broken rule is named', async (t) => {
  const broken: [RegExp, object[], number[]?][] = [
    [/has counter 2 after 0/, [created, accepted], [0, 2]],
    [/has counter 1 after 1/, [created, accepted, opened], [0, 1, 1]],
    [/belongs to no attempt/, [accepted]],
    [/beside a live one/, [created, created], [0, 0]],
    [/accepts step 1 again/, [created, accepted, accepted]],
    [/not open/, [created, accepted, finished(), finished()]],
    [/after the end/, [created, accepted, ended, finished()]],
    [/no whole result/, [created, accepted, inBlob('missing')]],
  ];
  for (const [flaw, events, counters] of broken) {
    t.match((await read(events, counters)).journalFlaws.join('|'), flaw);
  }
});
