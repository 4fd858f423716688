// The disk guard while the journal is away or the daemon dies. An ending that no script permits is a violation.
import t from 'tap';
import type { Sandbox } from '../../sdk/client/sandbox.js';
import type { Stage } from '../chaos/stage.js';
import { codeOf, race } from '../testing/race.js';
import { DISK_MB } from '../world/machine.js';

const settings = { diskHeadroomMb: 1000, diskAllowanceMb: 10_000 };

function write({ machines, nowMs }: Stage, box: Sandbox, sizeMb: number): void {
  machines[0].written.set(box.id, { sizeMb, atMs: nowMs });
}

const disturbances: Record<string, (stage: Stage) => Promise<void>> = {
  async 'the journal is away'(stage) {
    stage.world.storeUp = false;
    await stage.pause(8000);
    stage.world.storeUp = true;
  },
  async 'the daemon dies before it has recorded that'(stage) {
    const { cluster, machines, world } = stage;
    world.storeUp = false;
    await stage.pause(3000);
    cluster.killDaemon(machines[0]);
    world.storeUp = true;
    cluster.startDaemon(machines[0]);
  },
};

for (const [what, disturb] of Object.entries(disturbances)) {
  await t.test(`only the sandbox that fills the disk is stopped, though ${what}`, (t) =>
    race(t, { settings }, async (stage, worker) => {
      const filler = await worker('w1').sandbox({ name: 'r1' });
      const neighbour = await worker('w2').sandbox({ name: 'r2' });
      const step = Promise.allSettled([filler.exec(': a; sleep 30; count')]);
      await stage.pause(100);
      stage.facts.permit('r1', 'evicted');
      write(stage, neighbour, 9000);
      write(stage, filler, DISK_MB - 9100);
      await disturb(stage);
      t.match(await step, [{ reason: { code: 'disk-full', blame: 'workload' } }]);
      t.equal((await neighbour.exec(': b; count')).stdout, '1\n');
    }),
  );
}

await t.test(
  'a sandbox that wrote much long ago is evicted, and not blamed, when another takes the rest',
  (t) =>
    race(t, { settings }, async (stage, worker) => {
      const large = await worker('w1').sandbox({ name: 'r1' });
      const small = await worker('w2').sandbox({ name: 'r2' });
      write(stage, large, DISK_MB - 5000);
      await stage.pause(60_000);
      stage.facts.permit('r1', 'evicted');
      write(stage, small, 4900);
      await stage.pause(10_000);
      t.equal(await codeOf(large.exec(': a; count')), 'evicted');
      t.equal((await small.exec(': b; count')).stdout, '1\n');
    }),
);
