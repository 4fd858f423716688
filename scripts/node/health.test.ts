import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import t from 'tap';
import { probeHealth } from './health.js';

t.test('a probe settles however the daemon goes away', async (t) => {
  const answer =
    (body: string, length = body.length) =>
    (socket: Socket) =>
      socket.once('data', () => socket.end(`HTTP/1.1 200 OK\r\ncontent-length: ${length}\r\n\r\n${body}`));
  const ends = {
    'closes at once': (socket: Socket) => socket.destroy(),
    resets: (socket: Socket) => socket.resetAndDestroy(),
    'stops in the body': answer('{"pid"', 99),
    'is another process now': answer('{"pid":8}'),
  };
  for (const [how, end] of Object.entries(ends)) {
    const server = createServer(end).listen(0, '127.0.0.1');
    await once(server, 'listening');
    t.equal(await probeHealth(`http://127.0.0.1:${(server.address() as AddressInfo).port}`, 7), null, how);
    server.close();
  }
});
