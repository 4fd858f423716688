import fc from 'fast-check';
import t from 'tap';
import { errorData } from '../../actors/protocol/errors.js';
import { done, exited, running, Script, type Sent } from '../testing/scripted.js';

const NOTHING = { offset: 0, data: Buffer.alloc(0) };

t.test('listeners get each byte once, and whole characters, however the stream is cut', async (t) => {
  const content = fc.oneof(
    fc.uint8Array(),
    fc.string({ unit: 'binary' }).map((text) => Buffer.from(text)),
  );
  let pieces = 0;
  await fc.assert(
    fc.asyncProperty(content, fc.integer({ min: 1, max: 5 }), async (bytes, size) => {
      const [script, box] = await Script.open();
      const server = (sent: Sent) => {
        if (script.sent.length % 3 === 0) return sent.lose();
        if (sent.operation !== 'output')
          return sent.reply(sent.operation === 'step' ? running(1) : exited(1, bytes));
        const offset = sent.body.stdoutOffset;
        const stdout = { offset, data: bytes.subarray(offset, offset + size) };
        sent.reply({ stdout, stderr: NOTHING, ended: offset + size >= bytes.length });
      };
      const [texts, chunks] = [[], []];
      const onStdout = (text, data) => [texts.push(text), chunks.push(data), pieces++];
      const result = await script.serve(server, box.exec('x', { onStdout }));
      return texts.join('') === result.stdout && Buffer.concat(chunks).equals(bytes);
    }),
    { seed: 1, numRuns: 200 },
  );
  t.ok(pieces > 200);
});

t.test('half a character does not join what follows dropped bytes', async (t) => {
  const [script, box] = await Script.open();
  const pieces = [
    { offset: 0, data: Buffer.from([0x61, 0xc3]) },
    { offset: 100, data: Buffer.from([0xa9, 0x62]) },
  ];
  const chunks = [];
  const read = async () => {
    for await (const { offset, text } of box.process(1).output()) chunks.push([offset, text]);
  };
  await script.serve(
    (sent) =>
      sent.reply(
        sent.operation === 'wait'
          ? done(1)
          : { stdout: pieces.shift(), stderr: NOTHING, ended: pieces.length === 0 },
      ),
    read(),
  );
  t.same(chunks, [
    [0, 'a'],
    [100, '\ufffd\ufffdb'],
  ]);
});

t.test('a terminal gets each key once and in order, though it takes few and replies are lost', async (t) => {
  const [script, box] = await Script.open();
  const terminal = await script.serve((sent) => sent.reply(running(1)), box.terminal());
  let typed = '';
  const server = (sent: Sent) => {
    const room = script.sent.length % 4;
    typed += sent.body.data
      .toString()
      .slice(typed.length - sent.body.offset)
      .slice(0, room);
    return script.sent.length % 3 === 0 ? sent.lose() : sent.reply({ offset: typed.length });
  };
  await script.serve(server, Promise.all([terminal.write('echo one\n'), terminal.write('echo two\n')]));
  t.equal(typed, 'echo one\necho two\n');
});

t.test('output that a loss cut short ends in that error', async (t) => {
  const [script, box] = await Script.open();
  const cutShort = { ...done(1, null), error: errorData('outcome-unknown', 'Lost.') };
  const server = (sent: Sent) =>
    sent.reply(sent.operation === 'wait' ? cutShort : { stdout: NOTHING, stderr: NOTHING, ended: true });
  t.match(await script.serve(server, box.process(1).output().next()), { code: 'outcome-unknown' });
});
