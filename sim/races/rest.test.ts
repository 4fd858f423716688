// Pausing and shortage of memory. Seeds check these too; here each is one story.
import t from 'tap';
import { codeOf, race } from '../testing/race.js';

const SMALL = { memoryMb: 2048, swapMb: 0 };

await t.test('a pause in the middle of a command outlasts its time-out, every limit and a daemon', (t) =>
  race(t, {}, async (stage, worker) => {
    const [machine] = stage.machines;
    const limits = { idleTimeoutMs: 20_000, lifetimeMs: 30_000 };
    const box = await worker('w1').sandbox({ name: 'r1', labels: { job: 'a' }, ...limits });
    const result = box.exec(': a; sleep 4; count', { timeoutMs: 4100 });
    await stage.pause(2000);
    stage.facts.permit('r1', 'paused');
    const trainer = worker('trainer');
    t.same(await trainer.pause({ labels: { job: 'a' } }), { paused: 1 });
    stage.cluster.killDaemon(machine);
    stage.ensureDaemon(machine);
    await stage.pause(60_000);
    t.equal(machine.boxes.get(box.id).frozen, true);
    t.same(await trainer.wake({ labels: { job: 'a' } }), { woken: 1 });
    t.match(await result, { outcome: 'exited', stdout: '1\n', durationMs: 4000 });
    await stage.pause(5000);
    t.equal((await box.exec(': b; count')).stdout, '2\n');
  }),
);

await t.test('a worker that was already waiting for a background process does not undo a pause', (t) =>
  race(t, {}, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const result = (await box.spawn(': a; sleep 4; count')).wait();
    await stage.pause(1000);
    stage.facts.permit('r1', 'paused');
    const trainer = worker('trainer');
    await trainer.pause('r1');
    await stage.pause(120_000);
    t.equal(stage.rests.isPaused(box.id), true);
    await trainer.wake('r1');
    t.equal((await result).stdout, '1\n');
  }),
);

await t.test('rollouts that add up to three times the memory pass, with swap, and none is evicted', (t) =>
  race(t, { memory: { ...SMALL, swapMb: 8192 } }, async (stage, worker) => {
    const outputs = await Promise.all(
      Array.from({ length: 16 }, async (_, at) => {
        const box = await worker(`w${at}`).sandbox({ name: `r${at}` });
        await box.exec(': a; keep 320; cache 50; sleep 1; count', { timeoutMs: 1001 });
        await stage.pause(30_000);
        return (await box.exec(': b; sleep 1; count', { timeoutMs: 1001 })).stdout;
      }),
    );
    t.same(new Set(outputs), new Set(['2\n']));
    t.equal(stage.facts.live().length, 16);
    t.ok(stage.world.paths.counts['memory-paged-out'] > 0);
  }),
);

await t.test('a step that is held for longer than its time-out passes', (t) =>
  race(t, { memory: SMALL }, async (stage, worker) => {
    const { memory } = stage.machines[0];
    const busy = await worker('w1').sandbox({ name: 'r1', memoryMb: 2048 });
    const held = await worker('w2').sandbox({ name: 'r2', idleTimeoutMs: 3000 });
    const making = busy.exec(`: a; hold ${memory.availableMb - 200}; sleep 8`);
    await stage.pause(500);
    const fromMs = stage.nowMs;
    t.match(await held.exec(': a; sleep 1; count', { timeoutMs: 1001 }), { stdout: '1\n', durationMs: 1000 });
    t.ok(stage.nowMs - fromMs > 8000, 'it waited, in virtual time, for the other to end');
    t.equal((await making).outcome, 'exited');
  }),
);

await t.test('a best-effort sandbox is evicted before a larger one, and the platform takes the blame', (t) =>
  race(t, { memory: SMALL }, async (stage, worker) => {
    const { memory } = stage.machines[0];
    const large = await worker('w1').sandbox({ name: 'r1' });
    const cheap = await worker('w2').sandbox({ name: 'r2', priority: 'best-effort' });
    await large.exec(': a; keep 600');
    await cheap.exec(': a; keep 300');
    memory.occupy(memory.availableMb - 10);
    await stage.pause(5000);
    await t.rejects(cheap.exec(': b; count'), { code: 'evicted', blame: 'platform' });
    t.equal(await codeOf(large.exec(': b; count')), 'no error');
  }),
);
