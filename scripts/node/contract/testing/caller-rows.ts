// Callers that give up, retry, or come all at once.
import { setTimeout as delay } from 'node:timers/promises';
import type { Test } from 'tap';
import { decode } from '../../../../actors/protocol/codec.js';
import { hasCode } from '../../../../actors/protocol/errors.js';
import type { BackendKind } from '../../../../actors/protocol/options.js';
import { leftovers } from '../../../../backends/container/index.js';
import { EMULATED_PACE } from '../../../../backends/testing/driver.js';
import type { Sandbox } from '../../../../sdk/index.js';
import { watchedClient } from '../../../../sdk/testing/real.js';
import { ending } from '../../../../sdk/testing/scripted.js';
import { TestNode, until } from '../../../testing/test-node.js';

async function onceThereIsRoom(open: () => Promise<Sandbox>, pauseMs: number): Promise<Sandbox> {
  for (;;) {
    try {
      return await open();
    } catch (error) {
      if (!hasCode(error, 'overloaded')) throw error;
      await delay(pauseMs);
    }
  }
}

export async function callerRows(t: Test, backend: BackendKind): Promise<void> {
  const node = await TestNode.start(t);
  const client = await node.connect();

  await t.test('abandoned creations leave nothing behind, though the daemon is killed', async (t) => {
    const labels = { job: 'abandoned' };
    const options = (n: number) => ({ name: `abandoned-${n}`, backend, labels, lifetimeMs: 2000 });
    // Every process is in a cgroup, and the node's own have other numbers after a restart.
    const held = async () => (await leftovers(node.home)).filter((what) => /^(cgroup|folder) /.test(what));
    const sample = await client.sandbox({ backend });
    const withSample = await held();
    const atRest = withSample.filter((what) => !what.includes(sample.id));
    t.ok(atRest.length < withSample.length, 'a sandbox shows');
    await sample.stop();

    const controller = new AbortController();
    const quitter = await watchedClient(t, node, () => controller.abort());
    const kept = Array.from({ length: 10 }, (_, n) => ending(client.sandbox(options(n))));
    const abandoned = Array.from({ length: 10 }, (_, n) =>
      ending(quitter.sandbox({ ...options(10 + n), signal: controller.signal })),
    );
    t.same(
      (await Promise.all(abandoned)).map(({ name }) => name),
      Array(10).fill('AbortError'),
    );
    await node.killDaemon();
    await node.up();
    await Promise.all(kept);

    const sandboxes = await until('all have expired and been released', async () => {
      const [report] = (await client.status()).nodes;
      const all = await client.list({ labels });
      const over = all.length >= 10 && all.every(({ endedAtMs }) => endedAtMs !== null);
      return report.state === 'serving' && report.sandboxes === 0 && over && all;
    });
    t.same(new Set(sandboxes.map(({ status }) => status)), new Set(['expired']));
    t.same(await held(), atRest);
  });

  await t.test('with every first reply lost, there is one sandbox and each step runs once', async (t) => {
    const seen = new Set<string>();
    const lossy = await watchedClient(t, node, (operation, data) => {
      const request = operation + JSON.stringify(decode(data));
      if (seen.has(request)) return undefined;
      seen.add(request);
      return 'lose';
    });
    await client.sandbox({ backend, name: 'lossy' });
    const box = await lossy.sandbox({ backend, name: 'lossy', ifExists: 'restart' });
    const fresh = await lossy.sandbox({ backend, name: 'lossy-fresh', ifExists: 'fail' });
    t.same([box.attempt, box.resumed, fresh.attempt, fresh.resumed], [2, false, 1, false]);
    await Promise.all([1, 2, 3].map((n) => box.shell(`echo ${n} >>/tmp/count`)));
    t.match(await box.exec('cat /tmp/count'), { stdout: /^1\n2\n3\n$/, replayed: false });
    t.equal((await client.history('lossy')).steps.length, 4);
    await Promise.all([box.stop(), fresh.stop()]);
  });

  // Each caller of a full VM costs a boot of several seconds.
  const [callersCount, places] = backend === 'vm' ? [16, 2] : [128, 16];
  await t.test(
    `${callersCount} callers on ${places} places, one in ten an endless loop, each get their own result`,
    async (t) => {
      await node.down();
      await node.up(['--sandboxes-max', String(places)]);
      const client = await node.connect();
      async function call(n: number): Promise<string> {
        const box = await onceThereIsRoom(
          () => client.sandbox({ name: `caller-${n}`, backend, memoryMb: 64 }),
          backend === 'container' ? 25 : 1000,
        );
        const { accelerator } = (await client.history(box.name)).sandbox;
        const pace = accelerator === 'emulation' ? EMULATED_PACE : 1;
        const result = await (n % 10 === 0
          ? box.exec('while :; do :; done', { cpuTimeoutMs: 200 * pace })
          : box.exec(`echo ${n}`));
        await box.stop();
        return `${result.outcome} ${result.stdout}`;
      }
      const callers = Array.from({ length: callersCount }, (_, n) => n);
      t.same(
        await Promise.all(callers.map(call)),
        callers.map((n) => (n % 10 === 0 ? 'timed-out ' : `exited ${n}\n`)),
      );
    },
  );
}
