// The client against guests that lie.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import fc from 'fast-check';
import t, { type Test } from 'tap';
import { Driver, errorOf, placementOf } from '../testing/driver.js';
import { connectGuest } from './index.js';
import * as replies from './replies.js';
import { scratchFolder } from './testing/bare-guest.js';
import { Framer, Nonsense, Reader, Writer } from './wire.js';

const reply = (): Writer => new Writer().u32(0).u32(0);
const welcome = (memo = ''): Buffer => reply().u32(1).u8(0).u32(1).u32(0).bytes(Buffer.from(memo)).frame(1);

function piece(writer: Writer, sizeBytes: number, offset: number, text: string): Writer {
  return writer.u64(sizeBytes).u64(offset).bytes(Buffer.from(text));
}

function end(stage: number, sizeBytes: number, text: string): Writer {
  const writer = reply().u8(stage).u32(0).u32(0).u8(0);
  for (let field = 0; field < 8; field++) writer.u64(0);
  return piece(piece(writer, sizeBytes, 0, text), 0, 0, '');
}

/** A guest that sends `hello`, and then `answer(id)` for each request. */
async function liar(t: Test, hello: Buffer, answer: (id: number) => Buffer = () => Buffer.alloc(0)) {
  const path = join(await scratchFolder(t), 'channel');
  const server = createServer((socket) => {
    const framer = new Framer();
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      for (const request of framer.add(chunk)) {
        const id = request.u32();
        socket.write(id === 1 ? hello : answer(id));
      }
    });
  });
  await once(server.listen(path), 'listening');
  t.teardown(() => void server.close());
  const dial = async (): Promise<Socket> => {
    const socket = connect(path);
    await once(socket, 'connect');
    return socket;
  };
  const placement = placementOf('liar', { layers: [], env: {}, user: 'root', workdir: '/' });
  return { connect: dial, placement, openSteps: null };
}

await t.test('an honest answer from the same stand-in is taken', async (t) => {
  const options = await liar(t, welcome(), (id) => end(0, 2, 'ab').frame(id));
  const box = new Driver((await connectGuest(options))!, options.placement);
  t.has(await box.exec('true'), { exitCode: 0, out: 'ab' });
  box.guest.close();
});

await t.test('a guest from before ports is never asked for one, and goes on working', async (t) => {
  const asked: number[] = [];
  const options = await liar(t, welcome(), (id) => end(0, 2, 'ab').frame(asked[asked.push(id) - 1]));
  const box = new Driver((await connectGuest(options))!, options.placement);
  const refusal = await errorOf(box.guest.port({ kind: 'open', connection: 'c', port: 80, waitMs: 0 }));
  t.match(refusal, { code: 'unsupported', message: /release without ports/ });
  t.same(asked, []);
  t.has(await box.exec('true'), { out: 'ab' });
  box.guest.close();
});

const lies: Record<string, (id: number) => Buffer> = {
  'a frame of 4 GiB': () => Buffer.from('ffffffff', 'hex'),
  'an empty frame': () => Buffer.alloc(4),
  'an answer to nothing': (id) => end(0, 0, '').frame(id + 100),
  'an end that is cut short': (id) => reply().u8(0).frame(id),
  'an unknown failure': (id) => end(200, 0, '').frame(id),
  'more output than it counts': (id) => end(0, 1, 'abc').frame(id),
  'more output than the limit': (id) => end(0, 11, 'eleven byte').frame(id),
  'output that never comes': (id) => end(0, 5, '').frame(id),
  'a size past 2^53': (id) => end(0, 2 ** 60, 'a').frame(id),
};
for (const [name, lie] of Object.entries(lies)) {
  await t.test(`${name} means lost`, async (t) => {
    const options = await liar(t, welcome(), lie);
    const box = new Driver((await connectGuest(options))!, options.placement);
    t.match(await errorOf(box.exec('true', { outputBytesMax: 10 })), {
      code: 'lost',
      message: /broke the protocol/,
    });
    t.equal(options.placement.gone.length, 1);
  });
}

await t.test('content past the limit means lost', async (t) => {
  // Request 2 starts the read, and gets no answer.
  const endless = (id: number): Buffer =>
    id > 2 ? reply().bytes(Buffer.alloc(100)).frame(id) : Buffer.alloc(0);
  const options = await liar(t, welcome(), endless);
  const box = new Driver((await connectGuest(options))!, options.placement);
  t.has(await errorOf(box.read('/file', 1000)), { code: 'lost' });
});

await t.test('a damaged memo is not adopted, and not quoted', async (t) => {
  const options = await liar(t, welcome('{"secret-value'));
  t.equal(await connectGuest({ ...options, openSteps: [] }), null);
  const error = await errorOf(connectGuest(options));
  t.equal(error.code, 'lost');
  t.notMatch(error.message, /secret-value/);
});

await t.test('a guest of a later release is left alone, not declared lost', async (t) => {
  const options = await liar(t, reply().u32(2).u8(3).frame(1));
  t.match(await errorOf(connectGuest({ ...options, openSteps: [] })), {
    code: 'unavailable',
    message: /Upgrade/,
  });
});

await t.test("the host's own trouble in connecting is no loss", async (t) => {
  const honest = await liar(t, welcome(), (id) => end(0, 0, '').frame(id));
  let refusals = 0;
  let socket: Socket;
  const connect = async (): Promise<Socket> => {
    if (refusals-- > 0) throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
    return (socket = await honest.connect());
  };
  const box = new Driver((await connectGuest({ ...honest, connect }))!, honest.placement);
  refusals = 4;
  socket!.destroy();
  t.has(await box.exec('true'), { exitCode: 0 });
  box.guest.close();
  refusals = Infinity;
  t.has(await errorOf(connectGuest({ ...honest, connect, openSteps: [] })), { code: 'unavailable' });
  t.same(honest.placement.gone, []);
});

await t.test('any bytes parse, or throw Nonsense', async (t) => {
  const parsers = [
    (bytes: Buffer) => replies.greeting(new Reader(bytes)),
    (bytes: Buffer) => replies.end(new Reader(bytes)),
    (bytes: Buffer) => replies.pieces(new Reader(bytes), 0, 0),
    (bytes: Buffer) => replies.entries(bytes, 10),
    (bytes: Buffer) => [...new Framer().add(bytes)],
  ];
  // Mostly zeros, or nothing would get past the first bound.
  const byte = fc.oneof({ arbitrary: fc.constant(0), weight: 12 }, fc.nat(3), fc.nat(255));
  const holds = fc.property(fc.array(byte, { maxLength: 160, size: 'max' }), (bytes) => {
    for (const parse of parsers) {
      try {
        parse(Buffer.from(bytes));
      } catch (error) {
        if (!(error instanceof Nonsense)) throw error;
      }
    }
  });
  t.doesNotThrow(() => fc.assert(holds, { seed: 1, numRuns: 2000 }));
});
