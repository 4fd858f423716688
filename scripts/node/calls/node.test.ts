// Calls among the rest of a real node: its queue, its journal, its memory and its end.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../../backends/container/index.js';
import { publicData, readLines } from '../../testing/task-files.js';
import { TestNode, until } from '../../testing/test-node.js';

const node = await TestNode.start(t, { args: ['--calls-max', '4', '--call-queue-max', '64'] });
const client = await node.connect();
const load = async () => (await client.status()).nodes[0].calls;
const cellCgroups = async () =>
  (await leftovers(node.home)).filter((line) => /^cgroup .*\/c-\w+$/.test(line)).map((line) => line.slice(7));
const cellProcesses = async () =>
  (await cellCgroups()).flatMap((folder) => {
    try {
      return readFileSync(join(folder, 'cgroup.procs'), 'utf8').split('\n').filter(Boolean).map(Number);
    } catch {
      return []; // It has just been removed.
    }
  });
/** On a slow machine it may have ended before anyone saw it run. */
async function underWay(call: Promise<unknown>): Promise<void> {
  let hasEnded = false;
  call.finally(() => (hasEnded = true)).catch(() => {});
  await until('the call runs', async () => hasEnded || (await load()).running === 1);
}
const RANDOM = { language: 'python', code: 'import random; print(random.random())' };

const { path, skip } = publicData('humaneval.jsonl');
t.test("HumanEval's solutions pass, and its unsolved prompts fail", { skip }, async (t) => {
  for (const [file, ok] of [
    [path, true],
    [publicData('humaneval-unsolved.jsonl').path, false],
  ] as const) {
    const ends = await Promise.all(
      readLines(file).map(({ files, verifyFiles }) =>
        client.call({ language: 'python', code: files['/task/solution.py'] + verifyFiles['/task/check.py'] }),
      ),
    );
    t.strictSame(
      ends.map((end) => [end.ok, end.outcome]),
      Array(164).fill([ok, 'exited']),
    );
  }
});

t.test('128 callers at once, one in ten an endless loop: no wait fails a program', async (t) => {
  const isLoop = (index: number) => index % 10 === 0;
  const ends = await Promise.all(
    Array.from({ length: 128 }, (_, index) =>
      client.call({
        language: 'python',
        timeoutMs: isLoop(index) ? 300 : 1000,
        code: isLoop(index) ? 'while True: pass' : `print(${index})`,
      }),
    ),
  );
  t.strictSame(
    ends.map(({ outcome, stdout }) => [outcome, stdout]),
    ends.map((_, index) => (isLoop(index) ? ['timed-out', ''] : ['exited', `${index}\n`])),
  );
});

t.test('a keyed call is answered from its record, and shows in the history of its parent', async (t) => {
  const box = await client.sandbox({ name: 'rollout' });
  const call = { ...RANDOM, key: 'grade', parent: box.name, stdin: 'a' };
  const racers = await Promise.all([1, 2, 3, 4].map(() => client.call(call)));
  t.equal(new Set(racers.map(({ stdout }) => stdout)).size, 1);
  t.equal(racers.filter(({ replayed }) => !replayed).length, 1);
  await t.rejects(client.call({ ...call, stdin: 'b' }), { code: 'diverged', message: /inputs\.0\.stdin/ });
  await box.stop();

  const large = { language: 'bash', code: 'head -c 900K /dev/urandom', key: 'large', parent: box.name };
  const first = await client.call(large);
  t.strictSame(await client.call(large), { ...first, replayed: true });
  const unkeyed = await client.call({ ...RANDOM, parent: box.name });
  const { calls } = await client.history(box.name);
  t.strictSame(
    calls.map(({ results }) => results[0].stdout),
    [racers[0].stdout, first.stdout, unkeyed.stdout],
  );
  t.has(calls[0], { key: 'grade', ok: true, program: RANDOM });
  t.strictSame(
    (await client.list()).map(({ name }) => name),
    ['rollout'],
  );
  await t.rejects(client.call({ ...RANDOM, parent: 'nobody' }), { code: 'not-found', message: /"parent"/ });
  const other = await node.connect({ project: 'other' });
  t.equal((await other.call({ ...RANDOM, key: 'grade' })).replayed, false);
});

t.test('a container that is killed from outside is never a failed program', async (t) => {
  const sleeping = client.call({ language: 'bash', code: 'sleep 1; echo done' });
  await underWay(sleeping);
  await until('warm containers count as used', async () => {
    const { report, used } = await client.usage(node.file.node);
    return used.memoryMb > 0 && report.calls.cells > 0;
  });
  // The death of each container's PID 1 ends the rest.
  for (const pid of new Set(await cellProcesses())) {
    try {
      if (/^NSpid:.*\t1$/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'))) process.kill(pid, 'SIGKILL');
    } catch {
      // It has ended by itself.
    }
  }
  t.has(await sleeping, { ok: true, stdout: 'done\n' });
  t.ok((await client.call(RANDOM)).ok);
});

t.test("a daemon's death ends its cells, and loses neither a call nor a record", async (t) => {
  const sleeping = client.call({ language: 'bash', code: 'sleep 1; echo done', key: 'slow' });
  await underWay(sleeping);
  const before = await cellCgroups();
  await node.killDaemon();
  await until('no process of a call is left', async () => (await cellProcesses()).length === 0);
  await node.up(['--call-idle', '200ms']);
  t.notOk((await cellCgroups()).some((folder) => before.includes(folder)));
  t.has(await sleeping, { ok: true, stdout: 'done\n' });
  t.has(await client.call({ ...RANDOM, key: 'grade', parent: 'rollout', stdin: Buffer.from('a') }), {
    replayed: true,
  });
  await until('the pool has shrunk to nothing', async () => (await load()).cells === 0);
  await until('its cgroups are gone', async () => (await cellCgroups()).length === 0);
});

t.test('"down" leaves nothing, with a call under way', async (t) => {
  const abandon = new AbortController();
  const endless = client.call({
    language: 'bash',
    code: 'sleep 500',
    timeoutMs: 600_000,
    signal: abandon.signal,
  });
  await until('it runs', async () => (await cellProcesses()).length > 0);
  await node.down();
  t.strictSame(await leftovers(node.home), []);
  abandon.abort();
  await t.rejects(endless, { name: 'AbortError' });
});
