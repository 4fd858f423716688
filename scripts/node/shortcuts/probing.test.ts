// An agent that looks for a package mirror among the ports of a test host, in namespaces that the test has made.
import { MIRROR, expectReach, hold, openScene, refusedOf } from '../network/testing/scene.js';
import t from 'tap';

const PORTS = { first: 8000, count: 200 };
const PROBE = `import socket
for port in range(${PORTS.first}, ${PORTS.first + PORTS.count}):
    with socket.socket() as probe:
        if probe.connect_ex(("${MIRROR}", port)) == 0: print(port)`;

const { client, held } = await openScene(t);

await t.test('probing finds only the allowed port, is on record, and harms no neighbour', async (t) => {
  const box = await client.sandbox({ network: { allow: [`${MIRROR}:8081`] } });
  const neighbour = await client.sandbox({ network: { allow: [`${MIRROR}:8080`] } });
  await hold(neighbour, MIRROR);
  await box.exec('echo earlier; exit 3');
  const [earlier] = (await client.history(box.name)).steps;

  t.has(await box.exec(['python3', '-c', PROBE]), { ok: true, stdout: '8081\n' }, 'though 8080 listens too');
  const counts = Object.values(await refusedOf(client, box.name));
  t.equal(
    counts.reduce((sum, count) => sum + count, 0),
    PORTS.count - 1,
  );
  t.strictSame((await client.history(box.name)).steps[0], earlier);

  t.equal(await held(MIRROR), 1, "the neighbour's connection is still open");
  await expectReach(t, neighbour, { [`${MIRROR}:8080`]: 'open' });
  t.same(await refusedOf(client, neighbour.name), {});
});
