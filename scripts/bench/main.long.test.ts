import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode } from '../testing/test-node.js';

t.test('a tiny run measures both sides, and cleans up', async (t) => {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const args = [
    fileURLToPath(new URL('./main.js', import.meta.url)),
    '--only=speed',
    '--creates=2',
    '--execs=3',
    '--burst=4',
    '--json',
  ];
  const { code, stdout, stderr } = await node.launch(process.execPath, args, { env: { TMPDIR } }).ended;
  t.equal(code, 0, stderr);
  const { rollbox, podman, ratios } = JSON.parse(stdout).speed;
  for (const side of [rollbox, podman])
    t.match(side, { create: { count: 2 }, exec: { count: 3 }, burst: { count: 4 } });
  t.equal(ratios.exec, podman.exec.p50Ms / rollbox.exec.p50Ms);
  t.strictSame(readdirSync(TMPDIR), []);
});

t.test('a tiny run measures both clients', async (t) => {
  const args = [
    fileURLToPath(new URL('./main.js', import.meta.url)),
    '--only=python',
    '--rollouts=2',
    '--turns=2',
    '--json',
  ];
  const { code, stdout, stderr } = await new TestNode(t).launch(process.execPath, args).ended;
  t.equal(code, 0, stderr);
  const { python, typescript, ratio } = JSON.parse(stdout).python;
  t.equal(ratio.value.toPrecision(6), (python.value / typescript.value).toPrecision(6));
});

t.test('a tiny run measures creations, steps, fast-forward and capacity, and cleans up', async (t) => {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const args = [
    fileURLToPath(new URL('./main.js', import.meta.url)),
    ...['--only=sustained,steps,fast-forward,capacity', '--json', '--alive=3', '--podman-alive=2'],
    ...['--step-sandboxes=2', '--step-count=8', '--forward-steps=5', '--forward-rounds=1', '--capacity=2'],
  ];
  const { code, stdout, stderr } = await node.launch(process.execPath, args, { env: { TMPDIR } }).ended;
  t.equal(code, 0, stderr);
  const { sustained, steps, 'fast-forward': forward, capacity } = JSON.parse(stdout);
  t.equal(sustained.overCrun.value, (100 * sustained.rollbox.value) / sustained.crun.value);
  t.equal(steps.share.value, (100 * steps.steps.value) / steps.spawns.value);
  t.equal(forward.ratio.value, forward.run.value / forward.forwardP50.value);
  t.match(capacity.answers, { value: 2, met: true });
  t.strictSame(readdirSync(TMPDIR), []);
});
