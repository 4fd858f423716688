import '../../testing/test-network.js';
import t from 'tap';
import { installThenLose, outlast } from './testing/rows.js';
import { openScene } from './testing/scene.js';

const scene = await openScene(t);

await t.test('a full VM installs from a mirror, and then loses it', (t) => installThenLose(t, scene, 'vm'));
await t.test('its rules outlast the daemon, a pause and a fork', (t) => outlast(t, scene, 'vm'));
