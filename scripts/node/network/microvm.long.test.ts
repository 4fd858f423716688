import '../../testing/test-network.js';
import t from 'tap';
import { installThenLose, outlast } from './testing/rows.js';
import { openScene } from './testing/scene.js';

const scene = await openScene(t);

await t.test('a microVM installs from a mirror, and then loses it', (t) =>
  installThenLose(t, scene, 'microvm'),
);
await t.test('its rules outlast the daemon, a pause and a fork', (t) => outlast(t, scene, 'microvm'));

await t.test('one without a network card is told what to pass', async (t) => {
  const box = await scene.client.sandbox({ backend: 'microvm' });
  await t.rejects(box.setNetwork({ allow: [] }), {
    code: 'unsupported',
    message: /network: \{ allow: \[\] \}/,
  });
});
