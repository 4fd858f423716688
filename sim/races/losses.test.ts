// What survives each kind of loss. Seeds check these too; here each is one story.
import t from 'tap';
import { THREE_HOURS_MS } from '../chaos/plan.js';
import { GRACE_MS, codeOf, race } from '../testing/race.js';

const NAMES = ['r1', 'r2', 'r3', 'r4', 'r5', 'r6'];

await t.test('an outage of NATS for three grace times gets no node fenced', (t) =>
  race(t, { nodes: 3 }, async (stage, worker) => {
    const boxes = await Promise.all(NAMES.map((name) => worker(`${name}.w1`).sandbox({ name })));
    const results = Promise.all(boxes.map((box) => box.exec(': a; sleep 5; count')));
    await stage.pause(1000);
    stage.world.busUp = false;
    await stage.pause(3 * GRACE_MS);
    stage.world.busUp = true;
    t.same(new Set((await results).map(({ stdout }) => stdout)), new Set(['1\n']));
    await stage.pause(3 * GRACE_MS);
    t.equal(stage.world.paths.counts['node-fenced'], undefined);
    t.equal(stage.facts.live().length, NAMES.length);
  }),
);

await t.test('restarting the daemons one by one ends no sandbox and no command', (t) =>
  race(t, { nodes: 3 }, async (stage, worker) => {
    const boxes = await Promise.all(NAMES.map((name) => worker(`${name}.w1`).sandbox({ name })));
    const results = Promise.all(boxes.map((box) => box.exec(': a; sleep 7; count')));
    for (const machine of stage.cluster.machines) {
      await stage.pause(1000);
      stage.cluster.killDaemon(machine);
      await stage.pause(2000);
      stage.ensureDaemon(machine);
    }
    t.same(new Set((await results).map(({ stdout }) => stdout)), new Set(['1\n']));
    await stage.pause(1000);
    t.equal(stage.world.paths.counts['sandbox-adopted'], NAMES.length);
  }),
);

await t.test('an owner that wakes after a takeover records nothing, and removes its copy', (t) =>
  race(t, { nodes: 2 }, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const machine = stage.cluster.machines.find(({ name }) => name === box.node);
    const { process } = stage.cluster.daemons.get(machine);
    const step = codeOf(box.exec(': a; sleep 2; count'));
    await stage.pause(1000);
    process.freeze();
    t.equal(await step, 'outcome-unknown');
    t.equal(machine.boxes.size, 1);

    process.thaw(() => 0);
    await stage.pause(3000);
    t.equal(machine.boxes.size, 0);
    t.equal(stage.facts.attempts.get(box.id).step('a').finished, null);
    t.equal(await codeOf(box.exec(': b; count')), 'lost');
  }),
);

await t.test(
  'a worker that comes three hours late replays, joins the running step, and fences the old',
  (t) =>
    race(
      t,
      { settings: { heartbeatMs: 60_000, tickMs: 60_000, graceMs: 900_000 } },
      async (stage, worker) => {
        const long = `: b; sleep ${THREE_HOURS_MS / 1000 + 60}; count`;
        const first = await worker('w1').sandbox({ name: 'r1' });
        await first.exec(': a; count');
        await first.spawn(long);
        await stage.pause(THREE_HOURS_MS);

        const second = await worker('w2').sandbox({ name: 'r1' });
        t.match(await second.exec(': a; count'), { stdout: '1\n', replayed: true });
        t.equal((await (await second.spawn(long)).wait()).stdout, '2\n');
        t.equal(await codeOf(first.exec(': c; count')), 'superseded');
      },
    ),
);
