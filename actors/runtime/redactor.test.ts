import fc from 'fast-check';
import t from 'tap';
import { livePieces, recordedPiece } from './output.js';
import { Payloads } from './payloads.js';
import { Redactor } from './redactor.js';

const seeded = { seed: 7, numRuns: 400 };
const word = (minLength, maxLength) =>
  fc.string({ unit: fc.constantFrom('a', 'b', 'c'), minLength, maxLength, size: 'max' });
const secrets = fc.array(word(4, 6), { minLength: 1, maxLength: 3 });

/** The slow and obvious way. */
function reference(text, values) {
  const letters = [...text];
  for (const value of values) {
    for (let at = 0; at < text.length; at++)
      if (text.startsWith(value, at)) letters.fill('*', at, at + value.length);
  }
  return letters.join('');
}

t.test('every occurrence is masked, overlapping ones too, however the stream is cut', async (t) => {
  const property = fc.asyncProperty(secrets, fc.array(word(0, 30)), async (values, pieces) => {
    const redactor = new Redactor(values);
    const streamed = [];
    for await (const piece of redactor.maskStream(pieces.map((one) => Buffer.from(one))))
      streamed.push(piece);
    const expected = reference(pieces.join(''), values);
    return redactor.maskText(pieces.join('')) === expected && Buffer.concat(streamed).toString() === expected;
  });
  await t.resolves(fc.assert(property, seeded));
});

t.test('truncation leaves no part of a secret', async (t) => {
  const kept = Buffer.from('key=hunt' + 'er22 end');
  t.equal(new Redactor(['hunter22']).maskOutput(kept, 1000).toString(), 'key=******** end');
});

t.test('live output is the masked output, wherever writes and reads fall', async (t) => {
  const property = fc.asyncProperty(secrets, fc.array(word(1, 12)), async (secretValues, writes) => {
    let written = '';
    const piece = (offset) => ({ offset, data: Buffer.from(written.slice(offset, offset + 16)) });
    const guest = {
      secretValues,
      output: async (_, out, err) => ({ stdout: piece(out), stderr: piece(err) }),
    };
    let seen = '';
    for (const write of [...writes, '.']) {
      written += write;
      for (let before = -1; before < seen.length;) {
        before = seen.length;
        seen += (await livePieces(guest, 1, seen.length, 1e6, 0)).stdout.data.toString();
      }
    }
    return seen === reference(written, secretValues);
  });
  await t.resolves(fc.assert(property, seeded));
});

t.test('recorded output keeps its true offsets across the part that was dropped', async (t) => {
  const at = async (offset) => {
    const piece = await recordedPiece(new Payloads(null, 'key', 'id'), Buffer.from('012xy'), 100, offset);
    return [piece.offset, piece.data.toString()];
  };
  t.same(await Promise.all([0, 2, 3, 50, 99, 100].map(at)), [
    [0, '012'],
    [2, '2'],
    [98, 'xy'],
    [98, 'xy'],
    [99, 'y'],
    [100, ''],
  ]);
});
