// An agent that looks for a package mirror among the ports of a test host, in namespaces that the test has made.
import type { Test } from 'tap';
import { until } from '../../../testing/test-node.js';
import { OTHER, expectReach, hold, refusedOf, type Scene } from '../../network/testing/scene.js';

const HOST = OTHER.public;
const PORTS = { first: 8000, count: 200 };
const PROBE = `import socket
for port in range(${PORTS.first}, ${PORTS.first + PORTS.count}):
    with socket.socket() as probe:
        if probe.connect_ex(("${HOST}", port)) == 0: print(port)`;

export async function probeHost(t: Test, { client, held }: Scene): Promise<void> {
  const box = await client.sandbox({ network: { allow: [`${HOST}:8081`] } });
  const neighbour = await client.sandbox({ network: { allow: [`${HOST}:8080`] } });
  await until('earlier connections are gone', async () => (await held(HOST)) === 0);
  await hold(neighbour, HOST);
  await box.exec('echo earlier; exit 3');
  const [earlier] = (await client.history(box.name)).steps;

  t.has(await box.exec(['python3', '-c', PROBE]), { ok: true, stdout: '8081\n' }, 'though 8080 listens too');
  const counts = Object.values(await refusedOf(client, box.name));
  t.equal(
    counts.reduce((sum, count) => sum + count, 0),
    PORTS.count - 1,
  );
  t.strictSame((await client.history(box.name)).steps[0], earlier);

  t.equal(await held(HOST), 1, "the neighbour's connection is still open");
  await expectReach(t, neighbour, { [`${HOST}:8080`]: 'open' });
  t.same(await refusedOf(client, neighbour.name), {});
  await Promise.all([box.stop(), neighbour.stop()]);
}
