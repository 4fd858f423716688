import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import t from 'tap';
import { TestNode } from '../../testing/test-node.js';

const node = await TestNode.start(t);
const operator = await node.connect();
const team = await operator.projects.create('team');
const { token } = await operator.credentials.issue({ project: team.id });

await t.test('a good credential gets in although NATS reloads its users during the login', async (t) => {
  const { hostname, port } = new URL(node.file.url);
  let heard: string | null = null;
  const proxy = createServer(async (near) => {
    const far = connect(Number(port), hostname);
    for (const socket of [near, far]) socket.on('error', () => {});
    far.pipe(near);
    if (heard !== null) return void near.pipe(far);
    heard = '';
    far.on('data', (text) => (heard += text));
    await once(far, 'data');
    await operator.credentials.issue({ readOnly: true });
    near.resume();
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => void proxy.close());
  const late = await node.connect({ url: `nats://127.0.0.1:${proxy.address().port}`, token });
  t.match(heard, /Authorization Violation/);
  t.equal((await late.projects.get()).id, team.id);
  await late.close();
});
