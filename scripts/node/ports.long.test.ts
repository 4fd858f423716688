// Ports where it takes time: a large transfer, and a microVM that is saved and copied with connections open.
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { PORT_SERVER, PORTS } from '../../backends/testing/port-server.js';
import { TestNode, until } from '../testing/test-node.js';

const MiB = 2 ** 20;
const node = await TestNode.start(t);
const client = await node.connect();

await t.test('400 MiB pass each way, and the daemon does not hold them', async (t) => {
  const box = await client.sandbox();
  await box.spawn(['python3', '-c', PORT_SERVER]);
  const connection = await box.ports.connect(PORTS.loopback, { waitMs: 120_000 });
  const block = Buffer.alloc(MiB, 'abcd');
  const blocks = 400;
  const startMs = performance.now();
  const writing = (async () => {
    for (let index = 0; index < blocks; index++) await connection.write(block);
    await connection.end();
  })();
  let sizeBytes = 0;
  for await (const data of connection) sizeBytes += data.length;
  await writing;
  t.equal(sizeBytes, blocks * block.length + 'bye'.length);
  const peakKiB = Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${node.file.pid}/status`, 'utf8'))![1]);
  t.ok(peakKiB * 1024 < blocks * MiB, `the daemon's peak was ${peakKiB} KiB`);
  t.comment(`${Math.round((1000 * blocks) / (performance.now() - startMs))} MiB/s each way`);
  await box.stop();
});

await t.test("a microVM's connection outlasts its being saved, and is reset in a copy", async (t) => {
  const box = await client.sandbox({ backend: 'microvm' });
  await box.spawn(['python3', '-c', PORT_SERVER]);
  await box.ports.connect(PORTS.fate, { waitMs: 120_000 });
  const connection = await box.ports.connect(PORTS.loopback);
  const heard = text(connection);
  await connection.write('one ');
  await box.pause();
  await connection.write('two ');
  const [child] = await box.fork(1, { carry: 'memory' });
  const own = await child.ports.connect(PORTS.loopback);
  await Promise.all([own.end(), connection.end()]);
  t.same([await heard, await text(own)], ['one two bye', 'bye']);
  t.equal(await until('it has ended', async () => (await child.exec('cat /tmp/fate')).stdout), 'reset\n');
  t.notOk((await box.exec('test -e /tmp/fate')).ok);
});
