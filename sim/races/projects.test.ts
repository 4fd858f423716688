// Projects and quotas, one story each. Seeds check the bound under faults; sim/chaos/tenants.ts drives them.
import t from 'tap';
import { PROJECT_LIMITS, projectIdOf } from '../../actors/protocol/projects.js';
import { PROJECTS_KEY } from '../../actors/protocol/subjects.js';
import type { Stage } from '../chaos/stage.js';
import { GRACE_MS, codeOf, race } from '../testing/race.js';
import { Site } from '../world/process.js';

let callers = 0;
const clientIn = (stage: Stage, project = 'default') =>
  stage.cluster.startCaller(new Site(`w${++callers}`), `w${callers}`, undefined, project).client;
const times = <T>(count: number, act: (at: number) => T): T[] =>
  Array.from({ length: count }, (_, at) => act(at));
const granted = async (calls: Promise<unknown>[]) =>
  (await Promise.all(calls.map(codeOf))).filter((code) => code !== 'quota');
const fine = (count: number) => times(count, () => 'no error');
const mayEnd = (stage: Stage) => {
  for (const { name } of stage.machines)
    for (const how of ['stopped', 'restarted'] as const) stage.facts.permit(name, how);
};

await t.test('hundreds of creations on eight nodes get exactly the quota', (t) =>
  race(t, { nodes: 8 }, async (stage) => {
    const { projects } = clientIn(stage);
    stage.quotas.expect('team', null, { cpus: 10 });
    await projects.create('team', { quota: { cpus: 10 } });
    const team = clientIn(stage, 'team');
    t.same(await granted(times(300, () => team.sandbox({ cpus: 0.1 }))), fine(100));
    t.has(await projects.get('team'), { used: { sandboxes: 100, cpus: 10 }, available: { cpus: 0 } });
  }),
);

await t.test('sub-projects and sandboxes race for one quota, and never get more than it', (t) =>
  race(t, { nodes: 4 }, async (stage) => {
    await clientIn(stage).projects.create('team', { quota: { sandboxes: 10 } });
    const team = clientIn(stage, 'team');
    const quota = { sandboxes: 1 };
    const calls = times(40, (at) => (at % 2 ? team.sandbox() : team.projects.create(`p${at}`, { quota })));
    t.same(await granted(calls), fine(10));
    const [child] = await team.projects.list();
    t.equal(await codeOf(team.projects.update(child.id, { quota: { sandboxes: 2 } })), 'quota');
    t.same(
      await granted(times(3, () => clientIn(stage, child.id).sandbox())),
      fine(1),
      'its part is kept for it',
    );
    await team.projects.update(child.id, { quota: { sandboxes: 0 } });
    t.equal(await codeOf(team.sandbox()), 'quota', 'what is in use is not given back by lowering a quota');
  }),
);

await t.test('a project sees its subtree, and changes only what is below it', (t) =>
  race(t, {}, async (stage) => {
    const root = clientIn(stage).projects;
    await root.create('a', { quota: { sandboxes: 1 } });
    await root.create('b');
    const [a, b] = [clientIn(stage, 'a').projects, clientIn(stage, 'b').projects];
    const [ofA, ofB] = [await a.create('run 7/é'), await b.create('run 7/é')];
    t.not(ofA.id, ofB.id);
    t.same(await a.create('run 7/é'), ofA);
    t.equal(await codeOf(a.create('run 7/é', { quota: { cpus: 1 } })), 'already-exists');
    t.same(await a.list({ recursive: true }), [ofA]);
    for (const id of ['default', 'b', ofB.id]) {
      const calls = [a.get(id), a.list({ parent: id }), a.create('x', { parent: id }), a.update(id, {})];
      t.same(new Set(await Promise.all(calls.map(codeOf))), new Set(['not-found']));
      t.same(await a.delete(id), { deleted: false });
    }
    t.equal(await codeOf(a.update('a', { quota: { sandboxes: null } })), 'denied');
    t.equal(await codeOf(a.delete('a')), 'denied');
    t.equal(await codeOf(root.delete('default')), 'denied');
    t.equal((await root.list({ recursive: true })).length, 4);

    await clientIn(stage, 'a').sandbox();
    const refusal = await clientIn(stage, ofA.id)
      .sandbox()
      .catch((error) => error);
    t.strictSame(refusal.details, { project: ofA.id, resource: 'sandboxes', asked: 1, available: 0 });
  }),
);

await t.test('depth and count are bounded, and bad input is refused', (t) =>
  race(t, {}, async (stage) => {
    const { projects } = clientIn(stage);
    let parent = 'default';
    for (let level = 0; level < PROJECT_LIMITS.depth; level++)
      parent = (await projects.create('deep', { parent })).id;
    await t.rejects(projects.create('deeper', { parent }), { code: 'quota', message: /at most 8 deep/ });
    await projects.create('few', { quota: { subProjects: 3 } });
    const { id } = await projects.create('one', { parent: 'few' });
    t.same(await granted(times(5, (at) => projects.create(`p${at}`, { parent: id }))), fine(2));
    for (const quota of [{ sandboxes: -1 }, { sandboxes: 1.5 }, { cpus: NaN }, { cpus: 1e-9 }, { gpus: 1 }])
      t.equal(await codeOf(projects.create('bad', { quota: quota as object })), 'invalid');
    t.equal(await codeOf(clientIn(stage, projectIdOf('few', 'never made')).sandbox()), 'not-found');
  }),
);

await t.test('a first quota counts what runs already, and a lowered one holds for all below', (t) =>
  race(t, { nodes: 3 }, async (stage) => {
    const { projects } = clientIn(stage);
    const team = clientIn(stage, 'team');
    await Promise.all(times(4, () => team.sandbox()));
    t.equal(stage.cluster.store.last(PROJECTS_KEY), null, 'without a quota nothing is written');
    t.has(await projects.create('team', { quota: { sandboxes: 8 } }), { used: { sandboxes: 4 } });
    const child = clientIn(stage, (await team.projects.create('child', { quota: { sandboxes: 4 } })).id);
    await projects.update('team', { quota: { sandboxes: 5 } });
    t.same(await granted(times(4, () => child.sandbox())), fine(1));
    await projects.update('team', { quota: { sandboxes: null } });
    t.same(await granted(times(4, () => child.sandbox())), fine(3));
  }),
);

await t.test('at a full quota, a restart and a wake go through, and a fork is undone whole', (t) =>
  race(t, { nodes: 3, costs: { destroyMs: 700 } }, async (stage) => {
    mayEnd(stage);
    stage.quotas.expect('team', null, { sandboxes: 3 });
    await clientIn(stage).projects.create('team', { quota: { sandboxes: 3 } });
    const team = clientIn(stage, 'team');
    const [, resting, third] = await Promise.all(times(3, (at) => team.sandbox({ name: `s${at}` })));
    const box = await team.sandbox({ name: 's0', ifExists: 'restart' });
    stage.facts.permit('s1', 'paused');
    await resting.pause();
    t.equal(await codeOf(team.sandbox()), 'quota');
    t.ok((await resting.exec(': a')).ok);
    await third.stop();
    await t.rejects(box.fork(2, { labels: { move: 'a' } }), { code: 'quota', blame: 'caller' });
    await stage.pause(3000);
    t.equal((await box.fork(1, { labels: { move: 'b' } })).length, 1);
  }),
);

await t.test('creations are paced to the rate, also through fresh sub-projects', (t) =>
  race(t, { nodes: 3 }, async (stage) => {
    await clientIn(stage).projects.create('team', { quota: { creationsPerSecond: 4 } });
    const { projects } = clientIn(stage, 'team');
    await stage.pause(10_000);
    await Promise.all(
      times(40, async (at) => clientIn(stage, (await projects.create(`p${at}`)).id).sandbox()),
    );
    const atMs = stage.facts.live().map(({ createdAtMs }) => createdAtMs);
    const excess = atMs.flatMap((from, first) =>
      atMs.slice(first).map((to, more) => more + 1 - (4 * (to - from + 50)) / 1000),
    );
    t.equal(atMs.length, 40);
    t.ok(Math.max(...excess) <= 4, 'no stretch of time has more than the rate and one burst');
    t.ok(atMs.at(-1) - atMs[0] < 15_000, 'nor are they much slower');
    const { id } = await projects.create('closed', { quota: { creationsPerSecond: 0 } });
    await t.rejects(clientIn(stage, id).sandbox(), { code: 'quota', retryable: false });
  }),
);

await t.test("a dead machine's part comes back when its sandboxes are lost", (t) =>
  race(t, { nodes: 2, settings: { sandboxesMax: 3 } }, async (stage) => {
    const { projects } = clientIn(stage);
    await projects.create('team', { quota: { sandboxes: 6 } });
    await Promise.all(times(6, () => clientIn(stage, 'team').sandbox()));
    stage.cluster.killMachine(stage.machines[0]);
    await stage.pause(GRACE_MS / 2);
    t.equal((await projects.get('team')).used.sandboxes, 6);
    await stage.pause(2 * GRACE_MS);
    t.equal((await projects.get('team')).used.sandboxes, 3);
  }),
);

await t.test('thousands of sub-projects come and go, and leave a short journal that replays', (t) =>
  race(t, { nodes: 2, pageMessages: 5, settings: { compactAfterEntries: 10 } }, async (stage) => {
    mayEnd(stage);
    const root = clientIn(stage).projects;
    await root.create('team', { quota: { sandboxes: 600 } });
    const team = clientIn(stage, 'team');
    await team.sandbox();
    for (let round = 0; round < 5; round++) {
      const options = { quota: { sandboxes: 1 }, expiresInMs: 2000 };
      const made = await Promise.all(times(500, (at) => team.projects.create(`r${round}/${at}`, options)));
      const box = await clientIn(stage, made[0].id).sandbox();
      t.equal((await team.projects.list()).length, 500);
      await stage.pause(6000);
      t.equal(await codeOf(box.exec(': a')), 'stopped');
    }
    for (let at = 0; at < 30; at++) await root.update('team', { quota: { cpus: 100 + at } });
    const stored = stage.cluster.store.read(PROJECTS_KEY, 0, Infinity);
    t.ok(stored.reduce((sum, { data }) => sum + data.length, 0) < 10_000);
    const before = await root.list({ recursive: true });
    t.has(before, [{ used: { sandboxes: 1, subProjects: 0 }, available: { sandboxes: 599 } }]);
    for (const machine of stage.machines) stage.cluster.killDaemon(machine);
    for (const machine of stage.machines) stage.ensureDaemon(machine);
    t.same(await root.list({ recursive: true }), before);
  }),
);
