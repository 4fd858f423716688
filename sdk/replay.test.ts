// Losing a worker loses nothing: real containers on a real node.
import t from 'tap';
import { TestNode } from '../scripts/testing/test-node.js';
import { CallerError, PlatformError, type Sandbox } from './index.js';
import { Gate, watchedClient } from './testing/real.js';
import { ending } from './testing/scripted.js';

const node = await TestNode.start(t);
const client = await node.connect();

await t.test('a second worker fast-forwards, joins the running step, and fences the first', async (t) => {
  const gate = new Gate();
  const steps = ['echo a >>/tmp/count; echo $RANDOM', `echo b >>/tmp/count; ${gate.wait}; echo joined`];
  const first = await client.sandbox({ name: 'takeover' });
  const recorded = await first.shell(steps[0]);
  const abandoned = ending(first.shell(steps[1]));
  await gate.reached();

  const second = await (await node.connect()).sandbox({ name: 'takeover' });
  t.same([first.resumed, second.resumed, second.id], [false, true, first.id]);
  t.same(await second.shell(steps[0]), { ...recorded, replayed: true });
  const joined = second.shell(steps[1]);
  await t.rejects(first.exec('echo c >>/tmp/count'), { code: 'superseded', blame: 'caller' });
  await t.rejects(first.stop(), { code: 'superseded' });
  await gate.open();
  t.match(await joined, { stdout: 'joined\n', replayed: true });
  t.match(await second.exec('cat /tmp/count'), { stdout: /^a\nb\n$/, replayed: false });
  await abandoned;
});

await t.test('a changed command, changed inputs or changed options diverge, and harm nothing', async (t) => {
  const open = (more = {}) => client.sandbox({ name: 'diverge', env: { A: '1', B: '2' }, ...more });
  const first = await open();
  await first.exec('pytest -q');
  await first.remember('turn', () => 'old', { inputs: { prompt: 'p', seed: 1 } });

  await t.rejects(open({ memoryMb: 512 }), { code: 'diverged', message: /memoryMb/ });
  const box = await open({ env: { B: '2', A: '1' }, cpus: null, labels: { new: 'label' } });
  const error = await ending(box.exec('pytest -x'));
  t.ok(error instanceof CallerError);
  t.match(error, { code: 'diverged', message: /command\s+recorded\s+"pytest -q"\s+now\s+"pytest -x"/ });
  await t.rejects(box.exec('pytest -q', { timeoutMs: 600_000 }), { code: 'diverged', message: /timeoutMs/ });
  await t.rejects(
    box.remember('turn', () => 'new', { inputs: { prompt: 'q', seed: 1 } }),
    { code: 'diverged' },
  );
  t.ok((await box.exec('pytest -q', { cwd: null })).replayed);
  t.equal(await box.remember('turn', () => 'new', { inputs: { seed: 1, prompt: 'p' } }), 'old');
});

await t.test('a model call that throws and is retried does not shift the replay', async (t) => {
  let samples = 0;
  async function play(failures: number): Promise<string[]> {
    const box = await client.sandbox({ name: 'throwing' });
    const policy = () => (failures-- > 0 ? Promise.reject(new Error('429')) : `echo sample ${++samples}`);
    const outputs = [];
    while (outputs.length < 2) {
      const action = await ending(box.remember(`turn-${outputs.length}`, policy));
      if (action.message !== '429') outputs.push((await box.exec(action)).stdout);
    }
    return outputs;
  }
  t.same(await play(3), ['sample 1\n', 'sample 2\n']);
  t.same(await play(0), ['sample 1\n', 'sample 2\n']);
  t.equal((await client.history('throwing')).steps.length, 4);
});

await t.test('an ended sandbox replays, uploading nothing, and refuses new steps', async (t) => {
  const operations = [];
  const watched = await watchedClient(t, node, (operation) => void operations.push(operation));
  const large = 'x'.repeat(600_000);
  async function play(box: Sandbox): Promise<unknown[]> {
    await box.files.write('/tmp/large', large);
    let streamed = '';
    const { stdout } = await box.exec('cat /tmp/large -', {
      stdin: large.slice(0, 70_000),
      onStdout: (text) => (streamed += text),
    });
    const value = await box.remember('large', () => large + Math.random());
    const missing = await ending(box.files.read('/tmp/none'));
    await box.stop();
    return [stdout.length, streamed === stdout, value, missing.code];
  }
  const recorded = await play(await watched.sandbox({ name: 'ended' }));
  t.match(recorded, [670_000, true, String, 'file-not-found']);
  t.ok(operations.splice(0).includes('blob-put'));
  const box = await watched.sandbox({ name: 'ended' });
  t.equal(box.status, 'stopped');
  t.same(await play(box), recorded);
  t.notOk(operations.includes('blob-put'));
  await t.rejects(box.exec('true'), { code: 'stopped' });
});

await t.test('ifExists fails, or begins a new attempt and keeps the old history', async (t) => {
  const name = 'any text: *.> "é" \n ../';
  const first = await client.sandbox({ name, ifExists: 'fail' });
  await first.exec('touch /tmp/old');
  await t.rejects(client.sandbox({ name, ifExists: 'fail' }), { code: 'already-exists' });
  t.ok((await first.exec('true')).ok, 'a refused open fences nobody');

  const second = await client.sandbox({ name, ifExists: 'restart', memoryMb: 256 });
  t.same([second.attempt, second.resumed, second.id === first.id], [2, false, false]);
  t.match(await second.exec('test -e /tmp/old'), { exitCode: 1, replayed: false });
  await t.rejects(first.exec('true'), { blame: 'caller', retryable: false });
  const old = await client.history(name, { attempt: 1 });
  t.same(
    [old.sandbox.status, old.steps.length, (await client.history(name)).steps.length],
    ['restarted', 2, 1],
  );
});

await t.test('attaching neither fences the worker nor shifts its replay', async (t) => {
  const box = await client.sandbox({ name: 'attached' });
  await box.shell('X=1');
  t.equal((await (await client.attach('attached')).shell('echo $X; X=2')).stdout, '1\n');
  t.equal((await box.shell('echo $X')).stdout, '2\n');
  const again = await client.sandbox({ name: 'attached' });
  t.match([await again.shell('X=1'), await again.shell('echo $X')], [{ replayed: true }, { replayed: true }]);
  await t.rejects(client.attach('nobody'), { code: 'not-found' });
});

await t.test('aborting abandons the wait, and the command runs on', async (t) => {
  const [gate, controller] = [new Gate(), new AbortController()];
  const box = await client.sandbox();
  const waiting = box.shell(`${gate.wait}; X=finished`, { signal: controller.signal });
  await gate.reached();
  controller.abort();
  await t.rejects(waiting, { name: 'AbortError' });
  await gate.open();
  t.equal((await box.shell('echo $X')).stdout, 'finished\n');
});

await t.test('history shows each step, and what a loss did to the one under way', async (t) => {
  const gate = new Gate();
  const box = await (await node.connect({ caller: 'trainer-7' })).sandbox({ name: 'history' });
  await box.remember('turn', () => ({ say: 'hi' }));
  await box.exec('head -c 100000 /dev/zero; exit 3');
  await ending(box.files.read('/none'));
  const cutShort = ending(box.exec(gate.wait));
  await gate.reached();
  t.match((await client.history('history')).steps[3], { finishedAtMs: null, result: null, error: null });
  await client.fault('history', 'lost');
  t.ok((await cutShort) instanceof PlatformError);
  t.equal((await cutShort).code, 'outcome-unknown');
  await t.rejects(box.exec('true'), { code: 'lost', blame: 'platform' });
  await client.annotate('history', { reward: null, note: 'masked' });

  const { sandbox, steps, events } = await client.history('history');
  t.match(sandbox, { status: 'lost', annotations: { reward: null, note: 'masked' } });
  t.match(steps, [
    { number: 1, id: 'turn', caller: 'trainer-7', value: { say: 'hi' } },
    { number: 2, id: 1, action: { kind: 'exec' }, result: { exitCode: 3, stdout: /^\0{100000}$/ } },
    { number: 3, id: 2, error: { code: 'file-not-found', blame: 'workload' } },
    { number: 4, id: 3, result: null, error: { code: 'outcome-unknown' }, finishedAtMs: Number },
  ]);
  t.match(events[0], { type: 'created', token: /^$/, atMs: Number });
  await t.rejects(client.history('nobody'), { code: 'not-found' });
});
