// What holds for the network of every backend.
import type { Test } from 'tap';
import type { BackendKind } from '../../../../sdk/index.js';
import { until } from '../../../testing/test-node.js';
import { MIRROR, OTHER, expectReach, hold, refusedOf, type Scene } from './scene.js';

/** With no other source, apt asks the test's mirror alone. */
const INSTALL = `rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*
echo 'deb [trusted=yes] http://mirror.test:8080/ ./' > /etc/apt/sources.list
apt-get -qq update && apt-get -qq install greet > /dev/null && greet`;

export async function installThenLose(t: Test, scene: Scene, backend: BackendKind): Promise<void> {
  const { client, node } = scene;
  const [kept, keptV6] = [`${OTHER.public}:8080`, `[${OTHER.publicV6}]:8080`];
  const box = await client.sandbox({ name: `install-${backend}`, backend, network: { allow: ['debian'] } });
  t.match(await box.exec(INSTALL), { ok: true, stdout: 'hello\n' });
  await expectReach(t, box, {
    [kept]: 'refused',
    [keptV6]: 'refused',
    'other.test:8080': 'unknown',
    'mirror.test:8081': 'refused',
  });

  await box.setNetwork({ allow: ['debian', kept, keptV6] });
  const [toMirror, toOther] = [await hold(box, 'mirror.test'), await hold(box, OTHER.public)];
  const mirrorAddress = (await box.exec('getent ahostsv4 mirror.test')).stdout.split(' ')[0];
  await box.setNetwork({ allow: [kept, keptV6] });
  t.match(await toMirror.wait(), { exitCode: 1, stderr: /reset by peer/ }, 'an idle connection is cut');
  await until('the mirror has lost it too', async () => (await scene.held(MIRROR)) === 0);
  await expectReach(t, box, {
    'mirror.test:8080': 'unknown',
    [`${mirrorAddress}:8080`]: 'refused',
    [`${MIRROR}:8080`]: 'refused',
    [kept]: 'open',
    [keptV6]: 'open',
  });
  t.equal(await scene.held(OTHER.public), 1, 'one that is still allowed stays');
  await toOther.kill();

  const targets = [`tcp ${kept}`, `tcp ${keptV6}`, 'tcp mirror.test:8081', 'dns other.test'];
  t.hasProps(await refusedOf(client, box.name), targets);
  await box.stop();
  const replay = await node.succeed(['replay', box.name]);
  t.match(replay, /refused .*203\.0\.113\.9:8080/s);
  t.match(replay, /network rules refused \d+ attempts/);
  t.match(replay, /set-network allow debian, 203\.0\.113\.9:8080/);
}

export async function outlast(t: Test, scene: Scene, backend: BackendKind): Promise<void> {
  const { client, node } = scene;
  const reach = { 'other.test:8080': 'open', [`${MIRROR}:8080`]: 'refused' } as const;
  const box = await client.sandbox({ name: `outlast-${backend}`, backend, network: { allow: [MIRROR] } });
  await box.setNetwork({ allow: ['other.test'] });
  await until('earlier connections are gone', async () => (await scene.held(OTHER.public)) === 0);
  const holder = await hold(box, 'other.test');
  await expectReach(t, box, reach);

  await node.killDaemon();
  await node.up();
  t.equal(await scene.held(OTHER.public), 1, 'a connection outlasts the daemon');
  await expectReach(t, box, reach);
  const count = (await refusedOf(client, box.name))[`tcp ${MIRROR}:8080`]!;
  // A machine that is kept waiting may send its first packet again.
  t.ok(backend === 'container' ? count === 2 : count >= 2, 'each attempt is counted, once');

  await box.pause();
  await expectReach(t, box, reach);

  const forking = box.fork(1, { carry: backend === 'microvm' ? 'memory' : 'files' });
  await box.setNetwork({ allow: [] });
  const [child] = await forking;
  t.equal((await holder.wait()).exitCode, 1);
  await expectReach(t, child!, reach);
  await expectReach(t, box, { 'other.test:8080': 'unknown' });
  await Promise.all([box.stop(), child!.stop()]);
}
