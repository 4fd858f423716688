// Layers stacked on an image at creation, and the example that builds, forks and grades.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { ownStore } from '../backends/container/testing/own-store.js';
import { busyboxEntries, tarOf } from '../backends/images/testing/tiny-image.js';
import { readLines, writeLines } from '../scripts/testing/task-files.js';
import { TestNode } from '../scripts/testing/test-node.js';

const node = await TestNode.start(t, { env: { ROLLBOX_STORE: await ownStore(t) } });
const client = await node.connect();

const layer = (name: string, run: string) => client.images.build({ name, toolkit: true, steps: [{ run }] });
await layer('workspace', 'mkdir /w; echo workspace | tee /w/own > /w/both');
await layer('toolkit', 'mkdir /w; echo toolkit | tee /w/tool > /w/both');

await t.test('layers stack in order on any base, whose settings stay', async (t) => {
  writeFileSync(join(node.folder, 'root.tar'), tarOf(busyboxEntries()));
  const text = 'FROM scratch\nADD root.tar /\nENV BASE=tiny';
  await client.images.build({ name: 'tiny', context: node.folder, dockerfile: { text } });
  const cases: Array<[string, string[], string]> = [
    ['base', ['workspace', 'toolkit'], 'workspace toolkit toolkit\n'],
    ['tiny', ['workspace', 'toolkit'], 'workspace toolkit toolkit tiny\n'],
    ['tiny', ['toolkit', 'workspace'], 'workspace toolkit workspace tiny\n'],
  ];
  for (const [image, layers, expected] of cases) {
    const box = await client.sandbox({ image, layers });
    t.equal((await box.exec('echo $(cat /w/own /w/tool /w/both) $BASE')).stdout, expected);
    await box.stop();
  }
  await t.rejects(client.sandbox({ layers: ['typo'] }), { blame: 'caller', message: /typo/ });
});

await t.test("a layer's folder hides another only if it replaced one", async (t) => {
  const steps = [
    { run: 'mkdir -p /w/sub /old/sub; touch /w/first /old/sub/first; mv /etc/apt /moved' },
    { run: 'mv /old /new; rm -r /usr/share/doc /moved/apt.conf.d; mkdir /usr/share/doc /moved/apt.conf.d' },
    { run: 'rm -r /w /new/sub; mkdir /w /new/sub /etc/apt' },
  ];
  const box = await client.sandbox({ image: (await client.images.build({ steps })).id });
  const listed = await box.exec('find /w /new/sub /usr/share/doc /moved/apt.conf.d /etc/apt -mindepth 1');
  t.has(listed, { exitCode: 0, stdout: '' });
});

await t.test('moving or removing a name changes neither a resumed rollout nor its forks', async (t) => {
  const options = { name: 'rollout', layers: ['workspace', 'moving'] };
  await layer('moving', 'echo old > /version');
  await (await client.sandbox(options)).exec('true');
  await layer('moving', 'echo new > /version');
  const fresh = await client.sandbox({ layers: options.layers });
  t.equal((await fresh.exec('cat /version')).stdout, 'new\n');

  const resumed = await client.sandbox(options);
  t.ok((await resumed.exec('true')).replayed);
  t.has(await resumed.exec('cat /version'), { stdout: 'old\n', replayed: false });
  await client.images.remove('moving');
  const [child] = await resumed.fork(1);
  t.equal((await child.exec('cat /version /w/own')).stdout, 'old\nworkspace\n');
  t.ok((await client.sandbox(options)).resumed);
});

await t.test('a task file gives layers and diskMb', async (t) => {
  const layers = ['workspace', 'toolkit'];
  const script = 'cat /w/own /w/both; head -c 40M /dev/zero > /fill';
  writeLines(join(node.folder, 'tasks.jsonl'), [
    { name: 'roomy', layers, steps: [script] },
    { name: 'small', layers, diskMb: 32, steps: [script] },
  ]);
  await node.succeed(['run', 'tasks.jsonl', '--job', 'composed', '--out', 'results.jsonl']);
  t.match(readLines(join(node.folder, 'results.jsonl')), [
    { name: 'roomy', steps: [{ exitCode: 0, stdout: 'workspace\ntoolkit\n' }] },
    { name: 'small', steps: [{ exitCode: 1, stdout: 'workspace\ntoolkit\n', stderr: /No space left/ }] },
  ]);
});

await t.test('the repository example rewards the fix and not the tampering, and replays', async (t) => {
  const path = fileURLToPath(new URL('examples/repository-task.js', import.meta.url));
  for (const resumed of [false, true]) {
    const { code, stdout, stderr } = await node.launch(process.execPath, [path, 'job']).ended;
    t.same([code, stderr], [0, '']);
    t.same(
      stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
      [
        { name: 'job/mean/fixes', reward: 1, passesInPlace: true, resumed },
        { name: 'job/mean/tampers', reward: 0, passesInPlace: true, resumed },
        { name: 'job/mean/idles', reward: 0, passesInPlace: false, resumed },
      ],
    );
  }
});
