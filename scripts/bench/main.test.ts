import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode } from '../testing/test-node.js';
import { latencyOf } from './samples.js';

t.test('percentiles are by nearest rank', async (t) => {
  const samples = Array.from({ length: 200 }, (_, index) => 200 - index);
  t.strictSame(latencyOf(samples), { count: 200, p50Ms: 100, p99Ms: 198 });
  t.strictSame(latencyOf([3]), { count: 1, p50Ms: 3, p99Ms: 3 });
});

const skip = spawnSync('podman', ['--version']).status !== 0 && 'Podman is not installed';
t.test('a tiny run measures both sides, and cleans up', { skip }, async (t) => {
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
