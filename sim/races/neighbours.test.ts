// What one project, or one credential, cannot do to another on a node that they share.
import t from 'tap';
import { decode, encode } from '../../actors/protocol/codec.js';
import { GATE_SUBJECT, holderInboxPrefix, holderSubject } from '../../actors/protocol/credentials.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { inboxPrefix, NODE_INBOX_PREFIX, requestSubject } from '../../actors/protocol/subjects.js';
import type { Stage } from '../chaos/stage.js';
import { codeOf, race } from '../testing/race.js';
import { CellLedger } from '../world/cells.js';
import { SimProcess, Site } from '../world/process.js';

let callers = 0;
const clientIn = (stage: Stage, project = 'default') =>
  stage.cluster.startCaller(new Site(`w${++callers}`), `w${callers}`, undefined, project).client;
const busOf = (stage: Stage, inbox: string) =>
  stage.cluster.broker.connect(new SimProcess(stage.world.scheduler, new Site(`w${++callers}`)), inbox);
const times = <T>(count: number, act: (at: number) => T): T[] =>
  Array.from({ length: count }, (_, at) => act(at));

/** Single requests, with no retries. Each gives its error's code, or 'ok'. */
function wire(stage: Stage, project: string, holder?: string) {
  const bus = busOf(stage, holder ? holderInboxPrefix(holder) : inboxPrefix(project));
  return async (operation: string, body: object): Promise<string> => {
    const subject = requestSubject(project, 'any', operation);
    const data = await bus.request(holder ? holderSubject(holder, subject) : subject, encode(body), 60_000);
    return decode(data).error?.code ?? 'ok';
  };
}

/** The ids of "greedy" and its sub-projects. */
async function greedyTree(stage: Stage, count: number): Promise<string[]> {
  const { projects } = clientIn(stage);
  await projects.create('greedy');
  const made = await Promise.all(times(count, (at) => projects.create(`p${at}`, { parent: 'greedy' })));
  return made.map(({ id }) => id);
}

async function offerCalls(stage: Stage): Promise<void> {
  stage.cluster.cellLedger = new CellLedger();
  stage.cluster.killDaemon(stage.machines[0]);
  stage.ensureDaemon(stage.machines[0]);
  await stage.pause(stage.beats(3));
}

await t.test('a project with many jobs and sub-projects gets every other start', (t) =>
  race(t, { settings: { startingMax: 1 }, costs: { createMs: 200, jitter: 0 } }, async (stage) => {
    const order: string[] = [];
    const create = (project: string, job: string) =>
      clientIn(stage, project)
        .sandbox({ labels: { job } })
        .then(() => order.push(project));
    const ids = await greedyTree(stage, 10);
    const flood = ids.flatMap((id) => [create(id, 'a'), create(id, 'b')]);
    await stage.pause(50);
    await Promise.all([...flood, ...times(4, () => create('modest', 'a'))]);
    t.ok(order.lastIndexOf('modest') < 10, order.join(' '));
  }),
);

await t.test('and every other seat for calls', (t) =>
  race(t, { settings: { callsMax: 1 } }, async (stage) => {
    await offerCalls(stage);
    const order: string[] = [];
    const call = (project: string, job: string) =>
      clientIn(stage, project)
        .call({ language: 'bash', code: '200', job })
        .then(() => order.push(project));
    const flood = (await greedyTree(stage, 10)).flatMap((id) => [call(id, 'a'), call(id, 'b')]);
    await stage.pause(50);
    await Promise.all([...flood, ...times(4, () => call('modest', 'a'))]);
    t.ok(order.lastIndexOf('modest') < 10, order.join(' '));
  }),
);

await t.test("uploads that are never finished take at most half of a node's room for calls", (t) =>
  race(t, {}, async (stage) => {
    await offerCalls(stage);
    const data = new Uint8Array(LIMITS.chunkBytes);
    const begin = (project: string, at: number) =>
      wire(stage, project)('call-put', { requestId: `r${at}`, sizeBytes: 64 << 20, index: 0, data });
    const ids = await greedyTree(stage, 8);
    const answers = await Promise.all(ids.map(begin));
    t.same(answers.sort(), [...times(4, () => 'ok'), ...times(4, () => 'overloaded')]);
    t.equal(await begin('modest', 0), 'ok');
    await stage.pause(40_000);
    t.equal(await begin('greedy', 9), 'ok', 'the room comes back');
  }),
);

await t.test("creations that one project's rate holds back leave room to pace another's", (t) =>
  race(t, { settings: { queueMax: 20 } }, async (stage) => {
    const { projects } = clientIn(stage);
    await projects.create('greedy', { quota: { creationsPerSecond: 0.1 } });
    await projects.create('modest', { quota: { creationsPerSecond: 1 } });
    const [greedy, modest] = [clientIn(stage, 'greedy'), clientIn(stage, 'modest')];
    const flood = times(25, (at) => codeOf(stage.pause(20 * at).then(() => greedy.sandbox())));
    await stage.pause(1000);
    t.same(
      await Promise.all(times(3, () => codeOf(modest.sandbox()))),
      times(3, () => 'no error'),
    );
    await Promise.all(flood);
  }),
);

await t.test('a read-only credential that watches a sandbox does not keep it alive', (t) =>
  race(t, {}, async (stage) => {
    const gate = busOf(stage, NODE_INBOX_PREFIX);
    gate.subscribe(GATE_SUBJECT, ({ replyTo }) => gate.publish(replyTo, encode({ value: {} })));
    const owner = clientIn(stage);
    for (const readOnly of [false, true]) {
      const name = `watched-${readOnly}`;
      const ask = wire(stage, 'default', (await owner.credentials.issue({ readOnly })).id);
      stage.facts.permit(name, 'expired');
      const box = await owner.sandbox({ name, idleTimeoutMs: 20_000 });
      const { step } = await box.spawn(': a; sleep 1000');
      const attempt = { name, id: box.id };
      const requests = {
        measure: attempt,
        processes: attempt,
        wait: { ...attempt, step, waitMs: 1000 },
        output: { ...attempt, step, stdoutOffset: 0, stderrOffset: 0, waitMs: 1000 },
      };
      for (let round = 0; round < 12; round++) {
        const answers = await Promise.all(Object.entries(requests).map((request) => ask(...request)));
        if (round === 0) t.same(answers, ['ok', 'ok', 'ok', 'ok']);
        await stage.pause(4000);
      }
      t.equal((await owner.info(name)).status, readOnly ? 'expired' : 'running');
    }
  }),
);
