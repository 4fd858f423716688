// Files, in real containers.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { appendFileSync, existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { sha256 } from '../actors/protocol/codec.js';
import { TestNode } from '../scripts/testing/test-node.js';
import { LIMITS } from './index.js';
import { watchedClient } from './testing/real.js';

const MiB = 2 ** 20;
const node = await TestNode.start(t);
const client = await node.connect();
const box = await client.sandbox({ name: 'files' });
const local = (...path: string[]) => join(node.folder, ...path);

await t.test('files of every size come back as they went', async (t) => {
  const { inlineBytes, chunkBytes } = LIMITS;
  for (const size of [0, inlineBytes, inlineBytes + 1, 129 * 1024, chunkBytes, MiB, MiB + 1]) {
    const data = randomBytes(size);
    writeFileSync(local('up'), data);
    await box.files.write('/tmp/new folder/written', data);
    await box.files.upload(local('up'), '/tmp/uploaded');
    await box.files.download('/tmp/new folder/written', local('down'));
    const inside = await box.exec(['sha256sum', '/tmp/new folder/written', '/tmp/uploaded']);
    const hashes = [
      ...inside.stdout.match(/^\w{64}/gm),
      sha256(await box.files.read('/tmp/uploaded')),
      sha256(readFileSync(local('down'))),
    ];
    t.same(hashes, Array(4).fill(sha256(data)), `${size} bytes`);
  }
});

await t.test('300 MiB stream both ways in flat memory', async (t) => {
  const block = randomBytes(MiB);
  for (let n = 0; n < 300; n++) appendFileSync(local('large'), block.fill(String(n), 0, 8));
  const program = `
    import { connect } from ${JSON.stringify(new URL('index.js', import.meta.url).href)};
    let heldBytes = 0;
    setInterval(() => {
      gc();
      gc();
      heldBytes = Math.max(heldBytes, process.memoryUsage().arrayBuffers);
    }, 250).unref();
    const client = await connect();
    const box = await client.sandbox();
    await box.files.upload('large', '/tmp/large');
    await box.files.download('/tmp/large', 'large-again');
    await box.stop();
    await client.close();
    console.log(heldBytes);`;
  const daemonPeakBytes = () =>
    1024 * Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${node.file.pid}/status`, 'utf8'))[1]);
  const peakBefore = daemonPeakBytes();
  const ran = await node.launch(process.execPath, ['--expose-gc', '--input-type=module', '-e', program])
    .ended;
  t.match(ran, { code: 0, stdout: /^[1-9]/ });
  t.ok(Number(ran.stdout) < 64 * MiB, `the client held ${ran.stdout.trim()} bytes`);
  const grownBytes = daemonPeakBytes() - peakBefore;
  t.ok(grownBytes < 250 * MiB, `the daemon grew by ${grownBytes} bytes`);
  t.doesNotThrow(() => execFileSync('cmp', [local('large'), local('large-again')]));
});

await t.test(
  'a write whose worker dies half-way leaves the old file, and the next worker finishes it',
  async (t) => {
    const data = randomBytes(2 * MiB);
    const dying = await watchedClient(
      t,
      node,
      (operation) => void (operation === 'blob-put' && dying.close()),
    );
    const first = await dying.sandbox({ name: 'interrupted' });
    await first.files.write('/tmp/file', 'old');
    await t.rejects(first.files.write('/tmp/file', data), { code: 'closed' });
    t.equal(await (await client.attach('interrupted')).files.readText('/tmp/file'), 'old');

    const second = await client.sandbox({ name: 'interrupted' });
    await second.files.write('/tmp/file', 'old');
    await second.files.write('/tmp/file', data);
    t.equal(sha256(await second.files.read('/tmp/file')), sha256(data));
  },
);

await t.test('a folder goes up and down, replays, and diverges if it has changed', async (t) => {
  mkdirSync(local('tree', 'a b', 'empty'), { recursive: true });
  writeFileSync(local('tree', 'a b', 'é.bin'), randomBytes(100_000));
  writeFileSync(local('tree', 'run'), '#!/bin/sh\necho ran', { mode: 0o755 });
  async function play(target: string): Promise<unknown[]> {
    const box = await client.sandbox({ name: 'tree' });
    const up = await box.files.upload(local('tree'), '/tmp/tree');
    const { stdout } = await box.exec('cd /tmp/tree; ln -s /etc link; mkfifo pipe; ./run');
    const down = await box.files.download('/tmp/tree', local(target));
    await box.stop();
    return [up.fileCount, stdout, down.fileCount, down.skipped];
  }
  for (const target of ['first', 'replayed', 'replayed']) {
    t.same(await play(target), [2, 'ran\n', 2, ['/tmp/tree/link', '/tmp/tree/pipe']]);
    t.doesNotThrow(() => execFileSync('diff', ['-r', local('tree'), local(target)]));
    t.ok(statSync(local(target, 'run')).mode & 0o100);
  }
  writeFileSync(local('tree', 'z'), '');
  await t.rejects(play('never'), { code: 'diverged', message: /Has it changed/ });
});

await t.test('list, remove, and whose fault a failure is', async (t) => {
  await box.files.write('/tmp/d/b', 'é', { mode: 0o600 });
  await box.files.write('/tmp/d/a/x', '');
  t.match(await box.files.list('/tmp/d'), [
    { name: 'a', type: 'directory' },
    { name: 'b', type: 'file', sizeBytes: 2, mode: 0o600 },
  ]);
  await t.rejects(box.files.read('/tmp/d'), { code: 'file-error', blame: 'workload' });
  await t.rejects(box.files.download('/dev/zero', local('zero')), { code: 'file-error', blame: 'workload' });
  await t.rejects(box.files.download('/tmp/d/b', node.folder), { code: 'invalid', blame: 'caller' });
  await box.files.remove('/tmp/d');
  await t.rejects(box.files.download('/tmp/d', local('gone')), { code: 'file-not-found', blame: 'workload' });
  t.notOk(existsSync(local('gone')));
});
