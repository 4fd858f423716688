// sdk/python/tests/test_wire.py holds the Python SDK to the same vectors.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { decode, encode, sha256 } from '../actors/protocol/codec.js';
import { errorData } from '../actors/protocol/errors.js';
import { LIMITS } from '../actors/protocol/limits.js';
import { createClient } from './client/client.js';
import { digestOf } from './client/digest.js';
import { systemClock, systemRandom } from './system-world.js';

const vectors = JSON.parse(
  readFileSync(new URL('../../sdk/testing/wire-vectors.json', import.meta.url), 'utf8'),
  (_key, value) => {
    if (value?.$bytes !== undefined) return Buffer.from(value.$bytes, 'hex');
    return value?.$number === undefined ? value : Number(value.$number);
  },
);

t.test('limits', async (t) => t.has(LIMITS, vectors.limits));

t.test('digests', async (t) => {
  for (const { value, canonical } of vectors.digests) t.equal(digestOf(value), sha256(canonical));
});

t.test('remembered values', async (t) => {
  for (const { value, typescript, python } of vectors.values) {
    t.equal(Buffer.from(encode(value)).toString('hex'), typescript);
    t.strictSame(decode(Buffer.from(python, 'hex')), value);
  }
});

t.test('the actions of steps', async (t) => {
  let sent: object = {};
  async function request(subject: string, data: Uint8Array): Promise<Uint8Array> {
    const sandbox = { name: 'box', id: 'id', node: 'node' };
    if (subject.endsWith('.open')) return encode({ value: { status: 'open', sandbox } });
    sent = (decode(data) as { action: object }).action;
    return encode({ error: errorData('stopped', 'Stopped.') });
  }
  const client = createClient({ transport: { request }, clock: systemClock, random: systemRandom });
  const box = await client.sandbox();
  const process = box.process(7);
  const { files, keyboard, mouse, serial } = box;
  const owners = { '': box, files, keyboard, mouse, serial, process, 'process.stdin': process.stdin };
  for (const { call, args, options, action } of vectors.steps) {
    const path = call.split('.');
    const method = path.pop();
    const given = method === 'kill' ? [] : [...args, options];
    await t.rejects(owners[path.join('.')][method](...given), { code: 'stopped' });
    t.strictSame(
      Object.fromEntries(Object.entries(sent).filter(([, value]) => value !== null)),
      action,
      call,
    );
  }
});
