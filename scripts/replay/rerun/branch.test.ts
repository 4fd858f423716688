import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import t from 'tap';
import { CHECKOUT, TestNode, until } from '../../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();
const brisk = { gapMaxMs: 0 };
const names = async () => (await client.list()).map(({ name }) => name);
const untilFile = (path: string) => `until [ -e ${path} ]; do sleep 0.02; done`;

t.test('a branch repeats the steps, on the recorded image, and leaves the original alone', async (t) => {
  const tag = `branch-test-${randomBytes(6).toString('hex')}`;
  t.teardown(() => Promise.all([tag, `${tag}-saved`].map((name) => client.images.remove(name))));
  await client.images.define({ name: tag, from: 'base', settings: { env: { VERSION: 'old' } } });
  const labels = { job: 'j', group: 'g' };
  const box = await client.sandbox({ name: 'first', image: tag, labels, env: { A: 'a' }, memoryMb: 256 });
  const large = randomBytes(1_200_000);
  await box.remember('turn-0', () => 'sampled'.repeat(20_000));
  await box.files.write('/tmp/large', large);
  await box.shell('cd /tmp; X=1; echo ran >> log');
  const saved = await box.snapshot({ name: `${tag}-saved` });
  await box.fork(1, { names: ['child'] });
  await box.shell('echo later >> log');
  await box.pause();
  await client.images.define({ name: tag, from: 'base', settings: { env: { VERSION: 'new' } } });
  // The node may reclaim a paused sandbox's memory at any time.
  const eventsOfFirst = async () =>
    (await client.trajectory('first')).events.filter(({ type }) => type !== 'reclaimed');
  const events = await eventsOfFirst();

  const branch = await client.branch('first', { at: 5, name: 'second', labels: { try: '1' }, ...brisk });
  const origin = { name: 'first', id: box.id, attempt: 1, step: 5 };
  t.same([branch.origin, branch.differences, branch.notes], [origin, [], []]);
  t.equal((await branch.shell('echo $VERSION $A $X $PWD; cat log')).stdout, 'old a 1 /tmp\nran\n');
  t.ok(large.equals(await branch.files.read('/tmp/large')));
  t.equal(await branch.remember('turn-0', () => 'afresh'), 'afresh');
  const { sandbox, steps } = await client.history('second');
  t.has(sandbox, { origin, memoryMb: 256 });
  t.same(sandbox.labels, { try: '1' });
  t.has(steps[0], { id: 'rollbox-branch/1/turn-0', value: 'sampled'.repeat(20_000) });
  t.equal(steps[6].id, 1, "the caller's first step has the first position");

  t.same(await eventsOfFirst(), events);
  t.equal((await client.images.find(`${tag}-saved`))?.id, saved);
  t.same(await names(), ['first', 'child', 'second']);

  const copied = await client.branch('first', { at: 0, copyLabels: true, labels: { group: 'h' } });
  t.same((await copied.stop()).labels, { job: 'j', group: 'h' });
  await t.rejects(client.branch('first', { at: 4, name: 'second' }), {
    code: 'diverged',
    message: /origin.step/,
  });
  await t.rejects(client.branch('first', { name: 'child' }), { code: 'diverged' });
  await t.rejects(client.branch('first', { name: 'first', ifExists: 'restart' }), { code: 'invalid' });
  await t.rejects(client.branch('first', { at: 7 }), { code: 'invalid', message: /no step 7/ });

  await client.delete('first');
  await branch.stop();
  const resumed = await client.branch('first', { at: 5, name: 'second' });
  t.has(resumed, { id: branch.id, resumed: true });
  t.has(await resumed.shell('echo $VERSION $A $X $PWD; cat log'), { replayed: true });
  const orphan = await client.branch('child');
  t.match(orphan.notes, [/parent "first" is not there/]);
  t.equal((await orphan.exec('cat /tmp/log')).stdout, 'ran\n');
});

t.test('steps overlap as they did, with their input and signals', async (t) => {
  const box = await client.sandbox({ name: 'overlap' });
  const copier = await box.spawn('cat > /tmp/fed', { keepStdinOpen: true });
  const sleeper = await box.spawn('touch /tmp/up; exec sleep 1000');
  await box.spawn('exec sleep 2000');
  await Promise.all([
    box.shell(`${untilFile('/tmp/go')}; ${untilFile('/tmp/up')}; echo 1 >> /tmp/order`),
    box.shell('echo 2 >> /tmp/order'),
    box.files.write('/tmp/go', ''),
  ]);
  await copier.stdin.write('food');
  await copier.stdin.end();
  await copier.wait();
  await sleeper.kill('SIGTERM');
  await sleeper.wait();
  await box.exec('cat /tmp/order /tmp/fed');
  await box.stop();

  // A step in between shifts the numbers that signals and input go by.
  const beforeStep = (step: number, copy) => step === 1 && copy.exec('true', { key: 'extra' });
  const branch = await client.branch('overlap', { exact: true, beforeStep, ...brisk });
  const { steps } = await client.history(branch.name);
  t.has(steps[2].result, { signal: 'SIGTERM' });
  t.equal(steps[3].finishedAtMs, null, 'the third process runs on');
  t.equal(steps[10].result?.stdout, '1\n2\nfood');
});

t.test('a worker that is killed half-way runs no step twice', async (t) => {
  const box = await client.sandbox({ name: 'long' });
  for (const step of [1, 2, 3]) await box.exec(`echo ${step} >> /tmp/ran`);
  const script = `
    const client = await (await import(${JSON.stringify(join(CHECKOUT, 'dist/sdk/index.js'))})).connect();
    await client.branch('long', { name: 'half', beforeStep: (step) => step === 3 && process.kill(process.pid, 9) });`;
  t.has(await node.launch(process.execPath, ['--input-type=module', '-e', script]).ended, { code: null });
  const { sandbox } = await client.history('half');
  t.equal(sandbox.stepCount, 2);
  await t.rejects(client.sandbox({ name: 'half' }), { code: 'invalid', message: /not been made whole/ });

  await client.sandbox({ name: 'long', ifExists: 'restart' });
  const branch = await client.branch('long', { name: 'half' });
  t.has(branch, { id: sandbox.id, resumed: true, origin: { attempt: 1, step: 3 } });
  t.equal((await branch.exec('cat /tmp/ran')).stdout, '1\n2\n3\n');
  t.has(await (await client.sandbox({ name: 'half' })).exec('cat /tmp/ran'), { replayed: true });
});

t.test('a step that ends otherwise fails the branch, or is reported', async (t) => {
  const box = await client.sandbox({ name: 'moody', secrets: { MOOD: 'good' } });
  await box.exec('[ $MOOD = good ]');
  await box.exec('true');
  const options = { name: 'moody-2', secrets: { MOOD: 'sour' }, ...brisk };
  const difference = { step: 1, branchStep: 1, field: 'outcome', recorded: 'exit 0', now: 'exit 1' };
  for (const call of ['first', 'resumed'])
    await t.rejects(client.branch('moody', options), { code: 'diverged', details: { difference } }, call);
  t.has((await client.history('moody-2')).sandbox, { status: 'stopped', stepCount: 1 });
  const branch = await client.branch('moody', { ...options, ifExists: 'restart', ifDifferent: 'continue' });
  t.same(branch.differences, [difference]);
  t.same((await client.branch('moody', { ...options, ifDifferent: 'continue' })).differences, [difference]);
});

t.test('what cannot be repeated is refused before anything is made', async (t) => {
  const box = await client.sandbox({ name: 'odd', secrets: { TOKEN: 'hunter22' } });
  await box.fork(1, { names: ['heir'] });
  await (await box.terminal({ command: 'true' })).wait();
  const doomed = await client.sandbox({ name: 'doomed' });
  await doomed.exec('true');
  const running = doomed.exec('sleep 1000').catch(() => {});
  await until('the step runs', async () => (await client.history('doomed')).steps.length === 2);
  const before = await names();
  const refused = (name: string, options: object, details: object, message: RegExp) =>
    t.rejects(client.branch(name, options), { code: 'unsupported', details, message });

  await refused('odd', {}, { reason: 'terminal', step: 2 }, /up to 1 can be/);
  await refused('odd', { at: 1 }, { reason: 'secrets' }, /Supply TOKEN/);
  await refused('heir', {}, { reason: 'secrets' }, /Supply TOKEN/);
  await refused('doomed', {}, { reason: 'outcome-unknown', step: 2 }, /still running/);
  await client.fault('doomed', 'lost');
  await running;
  await refused('doomed', { at: 2 }, { reason: 'outcome-unknown', step: 2 }, /ended as lost/);

  const edited = (edit: (event) => void) => ({
    bytes: client.bytes.bind(client),
    async trajectory(name: string) {
      const trajectory = await client.trajectory(name);
      trajectory.events.forEach(edit);
      return trajectory;
    },
  });
  const collected = edited((event) => event.spec?.image.layers.push(`sha256:${'0'.repeat(64)}`));
  await refused('doomed', { at: 1, source: collected }, { reason: 'layers' }, /not in this store/);
  const typed = edited(({ action }) => action && (action.kind = 'keyboard'));
  await refused('doomed', { source: typed }, { reason: 'step-kind', step: 1 }, /"keyboard" step/);
  const carried = edited(({ action }) => action && (action.carry = 'memory'));
  await refused('heir', { source: carried }, { reason: 'memory-fork' }, /running processes of "odd"/);
  t.same(await names(), before);

  const heir = await client.branch('heir', { secrets: { TOKEN: 'hunter22' } });
  t.ok((await heir.exec('[ $TOKEN = hunter22 ]')).ok);
});
