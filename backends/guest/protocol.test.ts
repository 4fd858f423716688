// Sandboxes keep their guest through an upgrade of the node, so version 1 must mean the same for ever.
// testing/protocol-1.json is never rewritten: a change to the protocol is a new version with a sample of its own.
import { join } from 'node:path';
import t from 'tap';
import { ownerRequest, portRequest } from './ports.js';
import * as replies from './replies.js';
import { Secrets } from './secrets.js';
import { BareGuest, compileGuest, GUEST_FOLDER, run, scratchFolder } from './testing/bare-guest.js';
import { replay } from './testing/replay.js';
import { CONVERSATION, readSample } from './testing/sample.js';
import { Reader } from './wire.js';

const sample = readSample();
const frames = sample.map(({ request }) => Buffer.from(request, 'hex'));
const body = (name: string): Reader =>
  new Reader(Buffer.from(sample.find((exchange) => exchange.name === name)!.reply, 'hex').subarray(8));

await t.test('the client writes the recorded requests', async (t) => {
  const written = Object.values(CONVERSATION).map((writer, index) => writer.frame(index + 1).toString('hex'));
  t.same(
    written,
    sample.map(({ request }) => request),
  );
});

await t.test('the client reads the recorded replies', async (t) => {
  const text = (piece: replies.Piece): string => `${piece.sizeBytes} ${piece.offset} ${piece.data}`;
  t.has(replies.greeting(body('hello')), { verdict: 'welcome', session: 1, highWater: 0 });
  const exec = replies.end(body('exec'));
  t.has(exec, { failure: null, status: 3 << 8, timedOut: false, shellEnded: false });
  t.same(exec.output.map(text), ['2 0 in', '2 0 a\n']);
  t.ok(exec.facts.endedAtMs > exec.facts.startedAtMs && exec.cpuMs > 0);
  t.same(replies.fed(body('feed'), 2), { received: 2, wantsMore: false });
  t.same(replies.end(body('shell')).output.map(text), ['10 0 ini', '0 0 ']);
  t.has(replies.end(body('terminal')), { status: 15 });
  t.equal(body('type').u64(), 1);
  t.same(replies.pieces(body('output'), 5, 6).map(text), ['0 5 ', '0 6 ']);
  t.equal(body('content').bytes(100).toString(), 'Linux\n');
  t.has(replies.end(body('list')), { failure: 'file-failed', errno: 20 });
  t.same(Secrets.fromMemo(frames[1].subarray(13)).current, { TOKEN: "it's" });
  const listing = Buffer.from('a4810000' + '0500000000000000' + '0100000063', 'hex');
  t.same(replies.entries(listing, 1), [{ name: 'c', type: 'file', sizeBytes: 5, mode: 0o644 }]);
});

await t.test('the guest gives the recorded replies, apart from what it measures', async (t) => {
  const START = 3;
  const bare = await BareGuest.start(t, await compileGuest(t, '-O0'));
  const answers = await replay(await bare.dial(), frames);
  sample.forEach(({ name, reply }, index) => {
    const [now, recorded] = [answers[index], Buffer.from(reply, 'hex')];
    if (frames[index][8] === START) for (const frame of [now, recorded]) frame.fill(0, 18, 18 + 6 * 8);
    t.equal(now.toString('hex'), recorded.toString('hex'), name);
  });
});

await t.test('the parser and the output ring survive fuzzing under ASan and UBSan', async (t) => {
  const ROUNDS = 100_000;
  const fuzz = join(await scratchFolder(t), 'fuzz');
  const sources = ['testing/fuzz.c', 'program/request.c', 'program/capture.c', 'program/bytes.c'];
  // Older ASan runtimes crash at random on kernels that place a position-independent program anywhere.
  const flags = [
    '-O1',
    '-g',
    '-no-pie',
    '-D_GNU_SOURCE',
    '-fsanitize=address,undefined',
    '-fno-sanitize-recover=all',
  ];
  await run('gcc', [...flags, '-o', fuzz, ...sources], { cwd: GUEST_FOLDER });
  const port = {
    connection: 'c',
    port: 80,
    offset: 1,
    data: Buffer.from('ab'),
    end: true,
    reset: true,
    waitMs: 1,
  };
  const added = [
    ...['open', 'write', 'read', 'close'].map((kind) => portRequest({ ...port, kind })),
    ownerRequest('a'),
  ];
  for (const seed of [1, 2, 3]) {
    const running = run(fuzz, [`${seed}`, `${ROUNDS}`]);
    running.child.stdin!.end(Buffer.concat([...frames, ...added.map((writer) => writer.frame(1))]));
    const accepted = Number((await running).stdout);
    t.ok(accepted > ROUNDS / 20 && accepted < ROUNDS / 2, `seed ${seed}: ${accepted} mutants were accepted`);
  }
});
