import t from 'tap';
import { shortageIn } from '../host/shortage-log.js';
import { MemoryVerdicts, NO_KILLS } from './memory-verdict.js';
import { until } from './testing/test-backend.js';

const NEVER_MS = 2 ** 30;

function sandbox(t, ledger = NO_KILLS, settleMs = NEVER_MS) {
  const world = { kills: 0, limitHits: 0, logged: 0, saved: ledger };
  const ports = {
    counts: async () => ({ ...world }),
    save: async (saved) => void (world.saved = saved),
    onError: (error) => t.error(error),
  };
  const verdicts = new MemoryVerdicts(ledger, ports, settleMs);
  t.teardown(() => verdicts.close());
  const verdict = (oomKillsBefore: number, oomKillsAfter: number) =>
    verdicts.review({ oomKillsBefore, oomKillsAfter }).then(
      () => 'result',
      (error) => error.code,
    );
  return { world, verdict };
}

await t.test(
  "a kill with no hit of the sandbox's limit touches every command that it overlapped",
  async (t) => {
    const { world, verdict } = sandbox(t);
    world.kills = 1;
    t.equal(await verdict(0, 0), 'result', 'ended before it');
    t.same(await Promise.all([verdict(0, 1), verdict(0, 1)]), ['host-memory', 'host-memory']);
    t.equal(await verdict(1, 1), 'result', 'began after it was reported');
  },
);

await t.test('a review between a hit and its kill does not make the kill ours', async (t) => {
  const { world, verdict } = sandbox(t);
  Object.assign(world, { limitHits: 2, kills: 1 });
  t.equal(await verdict(0, 1), 'result');
  world.kills = 2;
  t.equal(await verdict(0, 2), 'result');
});

await t.test('old hits do not excuse a later kill', async (t) => {
  const { world, verdict } = sandbox(t, NO_KILLS, 1);
  Object.assign(world, { limitHits: 5, kills: 1 });
  t.equal(await verdict(0, 1), 'result');
  await until('the hits are spent', () => world.saved.spentHits === 5);
  world.kills = 2;
  t.equal(await verdict(1, 2), 'host-memory');
});

await t.test('the next daemon gives the same verdict', async (t) => {
  const first = sandbox(t);
  first.world.kills = 1;
  t.equal(await first.verdict(0, 1), 'host-memory');
  const second = sandbox(t, first.world.saved);
  Object.assign(second.world, { limitHits: 9, kills: 2 });
  t.equal(await second.verdict(0, 1), 'host-memory');
  t.equal(await second.verdict(1, 2), 'result');
});

await t.test("the kernel's log outweighs hits, once for each line", async (t) => {
  const { world, verdict } = sandbox(t);
  Object.assign(world, { limitHits: 900, kills: 1, logged: 77 });
  t.equal(await verdict(0, 1), 'host-memory');
  world.kills = 2;
  t.equal(await verdict(1, 2), 'result');

  const own = '/node/rollbox-1/workloads/s-a';
  const line = (cause: string, name = 'python3', priority = 6) =>
    `${priority},77,1234,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,` +
    `${cause},task_memcg=${own},task=${name},pid=9,uid=0\n`;
  const found = { cgroup: 'rollbox-1/workloads/s-a', sequence: 77 };
  t.same(shortageIn(line('global_oom')), found);
  t.same(shortageIn(line('oom_memcg=/node')), found);
  t.equal(shortageIn(line(`oom_memcg=${own}`)), null);
  t.equal(shortageIn(line(`oom_memcg=${own}`, ',global_oom')), null);
  t.equal(shortageIn(line('global_oom', 'python3', 14)), null, 'written by a process');
});
