// Changes of a network's rules among other steps, and under a daemon that dies.
import t from 'tap';
import { race } from '../testing/race.js';

await t.test('a fork gets the rules of its own place, wherever the daemon dies', async (t) => {
  for (const afterMs of [0, 1, 2, 4, 8, 16, 32, 64, 128]) {
    await race(t, {}, async (stage, worker) => {
      const [machine] = stage.machines;
      const allowed = (id: string): unknown =>
        stage.machines.find(({ boxes }) => boxes.has(id)).boxes.get(id).network?.allow;
      const box = await worker('w1').sandbox({ name: 'r1', network: { allow: ['first'] } });
      const steps = Promise.all([
        box.setNetwork({ allow: ['second'] }),
        box.fork(1),
        box.setNetwork({ allow: ['third'] }),
      ]);
      await stage.pause(afterMs);
      stage.cluster.killDaemon(machine);
      stage.ensureDaemon(machine);
      const [, [child]] = await steps;
      t.strictSame([allowed(child.id), allowed(box.id)], [['second'], ['third']]);

      const again = await worker('w2').sandbox({ name: 'r1', network: { allow: ['first'] } });
      await again.setNetwork({ allow: ['second'] });
      t.strictSame(allowed(box.id), ['third'], 'a replay changes nothing');
    });
  }
});
