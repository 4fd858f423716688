// What the contract's rows leave out: the lease, and copies of a guest.
import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import t from 'tap';
import { Line } from '../testing/port-rows.js';
import { BareGuest, compileGuest } from './testing/bare-guest.js';

const server = createServer();
await once(server.listen(0, '127.0.0.1'), 'listening');
t.teardown(() => void server.close());

/** A bare guest shares this process's network. Gives how the server's side will end. */
async function open(line: Line): Promise<{ fate: Promise<string> }> {
  const accepted = once(server, 'connection');
  await line.open((server.address() as AddressInfo).port);
  const [socket] = (await accepted) as [Socket];
  const fate = once(socket.resume(), 'end').then(
    () => 'end',
    (error) => error.code,
  );
  return { fate };
}

await t.test('a connection that nobody asks about is reset', async (t) => {
  const bare = await BareGuest.start(t, await compileGuest(t, '-O0', '-DLEASE_MS=50'));
  const box = await bare.connect();
  await box.guest.setClock('stopped');
  const line = new Line(box);
  const { fate } = await open(line);
  t.has(await line.call({ kind: 'read', offset: 0, waitMs: 200 }), { status: 'open' }, 'but not in a pause');
  await box.guest.setClock('running');
  t.equal(await fate, 'ECONNRESET');
  t.has(await line.take(), { status: 'unknown' });

  await t.test("a copy of the guest resets its original's connections, once", async (t) => {
    await box.guest.setClock('stopped');
    const { fate } = await open(new Line(box));
    const asCopy = { openSteps: [], inheritance: box.guest.inheritance() };
    box.guest.detach();
    const copy = await bare.connect(asCopy);
    t.equal(await fate, 'ECONNRESET');
    const own = new Line(copy);
    const opened = await open(own);
    copy.guest.detach();
    copy.guest = (await bare.connect(asCopy)).guest;
    await own.end();
    t.equal(await opened.fate, 'end');
    copy.guest.close();
  });
});
