// Calls on a simulated cluster. A program there is how long it sleeps, and prints a number that no other run has.
import t, { type Test } from 'tap';
import { isCallKey } from '../../actors/protocol/subjects.js';
import type { CallOptions } from '../../sdk/client/calls.js';
import type { Client } from '../../sdk/client/client.js';
import type { Stage } from '../chaos/stage.js';
import { codeOf, race, type Setting } from '../testing/race.js';
import { CellLedger } from '../world/cells.js';
import { Site } from '../world/process.js';

type Script = (stage: Stage, client: Client, ledger: CellLedger) => Promise<void>;

const sleeping = (sleepMs: number, more: Partial<CallOptions> = {}): CallOptions => ({
  ...{ language: 'bash', code: String(sleepMs), ...more },
});
const times = <T>(count: number, make: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const reportOf = (stage: Stage, at = 0) => stage.cluster.daemons.get(stage.machines[at]).node.report();

function withCells(t: Test, setting: Setting, script: Script): Promise<void> {
  return race(t, setting, async (stage, worker) => {
    const ledger = (stage.cluster.cellLedger = new CellLedger());
    for (const machine of stage.machines) {
      stage.cluster.killDaemon(machine);
      stage.ensureDaemon(machine);
    }
    await stage.pause(stage.beats(3));
    await script(stage, worker('w1'), ledger);
  });
}

await t.test(
  'racing callers get one answer for each key, through lost messages, doubtful appends and killed daemons',
  (t) =>
    withCells(
      t,
      { nodes: 3, settings: { retentionMs: 200_000, sweepMs: 10_000, pressureMs: 1000 } },
      async (stage, client, ledger) => {
        const labels = { rollout: 'r1' };
        await client.sandbox({ name: 'r1', labels });
        stage.facts.permit('r1', 'stopped');
        await client.stop({ labels });
        stage.world.odds = {
          'message-lost': 0.05,
          'message-doubled': 0.05,
          'store-call-lost': 0.05,
          'append-ack-lost': 0.1,
        };
        const callOf = (key: number) =>
          sleeping(100 * key, {
            key: `k${key}`,
            parent: 'r1',
            stdin: 'x'.repeat(key === 8 ? 600_000 : 1),
          });
        const racing = times(24, (key) => times(4, () => client.call(callOf(key))));
        for (const machine of [...stage.machines, ...stage.machines]) {
          await stage.pause(400);
          stage.cluster.killDaemon(machine);
          await stage.pause(100);
          stage.ensureDaemon(machine);
        }
        const answers = (await racing).map((ends) => [...new Set(ends.map(({ stdout }) => stdout.trim()))]);
        t.strictSame(
          answers.map(({ length }) => length),
          Array(24).fill(1),
        );
        t.ok(
          stage.world.paths.counts['append-found-stored'] > 0 &&
            stage.world.paths.counts['append-conflict'] > 0,
        );

        stage.world.odds = {};
        await stage.pause(20_000);
        const runCount = ledger.runs.length;
        const again = await times(24, (key) => client.call(callOf(key)));
        t.strictSame(
          again.map(({ stdout, replayed }) => [stdout.trim(), replayed]),
          answers.map(([text]) => [text, true]),
        );
        t.equal(ledger.runs.length, runCount);
        const { calls } = await client.history('r1');
        t.strictSame(calls.map(({ results }) => results[0].stdout.trim()).sort(), answers.flat().sort());

        await stage.pause(250_000);
        t.strictSame([...stage.cluster.store.keys()].filter(isCallKey), [], 'retention removes the records');
        t.equal(stage.cluster.store.blobs.size, 0, "and their blobs, the losers' too");
        t.equal((await client.call(sleeping(1, { key: 'k1' }))).replayed, false);
      },
    ),
);

await t.test('of two different calls that race for a key, one diverges', (t) =>
  withCells(t, { nodes: 2 }, async (_stage, client) => {
    const codes = await times(2, (index) => codeOf(client.call(sleeping(100 + 100 * index, { key: 'k' }))));
    t.strictSame(codes, ['no error', 'diverged']);
  }),
);

await t.test("the platform's failure is not recorded, and a lost cell is replaced", (t) =>
  withCells(t, {}, async (_stage, client, ledger) => {
    const call = () => client.call(sleeping(1, { key: 'k' }));
    ledger.failures.push('host-memory', 'lost', 'lost', 'lost', 'lost');
    t.equal(await codeOf(call()), 'host-memory');
    t.equal(await codeOf(call()), 'lost');
    t.has(await call(), { stdout: 'run 6', replayed: false });
  }),
);

await t.test("a restarted rollout's history has only its own calls", (t) =>
  withCells(t, {}, async (stage, client) => {
    await client.sandbox({ name: 'r1' });
    for (const key of ['a', 'b']) await client.call(sleeping(1, { key, parent: 'r1' }));
    stage.facts.permit('r1', 'restarted');
    await client.sandbox({ name: 'r1', ifExists: 'restart' });
    await client.call(sleeping(1, { key: 'b', parent: 'r1' }));
    const keysOf = async (attempt: number) =>
      (await client.history('r1', { attempt })).calls.map(({ key }) => key);
    t.strictSame([await keysOf(1), await keysOf(2)], [['a', 'b'], ['b']]);
  }),
);

await t.test('jobs take turns, and a full queue is a retryable refusal', (t) =>
  withCells(t, { settings: { callsMax: 1, callQueueMax: 8 } }, async (stage, client, ledger) => {
    const flood = times(30, () => client.call(sleeping(1000, { job: 'flood', stdin: 'flood' })));
    await stage.pause(500);
    t.has(reportOf(stage), { calls: { running: 1, waiting: 8 }, memoryAskedMb: 1024, cpusAsked: 1 });
    const impatient = stage.cluster.startCaller(new Site('w2'), 'w2', 0).client;
    await t.rejects(impatient.call(sleeping(1, { job: 'flood' })), { code: 'overloaded', retryable: true });
    await client.call(sleeping(1, { job: 'small', stdin: 'small' }));
    t.equal(
      ledger.runs.findIndex(({ stdin }) => stdin === 'small'),
      2,
    );
    await flood;
    t.equal(ledger.runs.length, 31);
  }),
);

await t.test('the calls of a worker that has died are dropped', (t) =>
  withCells(t, { settings: { callsMax: 1 } }, async (stage, _client, ledger) => {
    const { client, process } = stage.cluster.startCaller(new Site('w2'), 'w2');
    void times(20, () => client.call(sleeping(20_000)));
    await stage.pause(500);
    process.crash();
    await stage.pause(100_000);
    t.equal(ledger.runs.length, 2);
    t.has(reportOf(stage).calls, { running: 0, waiting: 0 });
  }),
);

await t.test('the pool grows with demand, shrinks without it, and gives way to a shortage of memory', (t) =>
  withCells(
    t,
    { memory: { memoryMb: 4096, swapMb: 0 }, settings: { cellIdleMs: 5000 } },
    async (stage, client, ledger) => {
      await times(12, () => client.call(sleeping(1000)));
      t.equal(reportOf(stage).calls.cells, 12);
      for (let round = 0; round < 10; round++) await client.call(sleeping(1000));
      t.equal(reportOf(stage).calls.cells, 1);
      t.equal((await client.usage('n1')).used.memoryMb, 6);

      stage.machines[0].memory.occupy(4000);
      await stage.pause(500);
      const held = client.call(sleeping(1));
      await stage.pause(20_000);
      t.has(reportOf(stage).calls, { cells: 0, running: 0, waiting: 1 });
      t.equal(ledger.runs.length, 22);
      stage.machines[0].memory.occupy(0);
      t.ok((await held).ok);
    },
  ),
);

await t.test('a node that sandboxes have filled runs one call at a time', (t) =>
  withCells(t, { settings: { cpuOvercommit: 1 } }, async (stage, client) => {
    await client.sandbox({ name: 'r1', cpus: 8 });
    const calls = times(3, () => client.call(sleeping(1000)));
    await stage.pause(500);
    t.has(reportOf(stage).calls, { running: 1, waiting: 2 });
    await calls;
  }),
);

await t.test('calls go round a node that drains, and away from one that is short of memory', (t) =>
  withCells(t, { nodes: 3, memory: { memoryMb: 4096, swapMb: 0 } }, async (stage, client, ledger) => {
    await client.drain('n1');
    stage.machines[1].memory.occupy(4000);
    await stage.pause(stage.beats(3));
    await times(20, (index) => client.call(sleeping(10, { stdin: 'x'.repeat(index < 6 ? 600_000 : 1) })));
    t.strictSame([...new Set(ledger.runs.map(({ node }) => node))], ['n3']);
  }),
);
