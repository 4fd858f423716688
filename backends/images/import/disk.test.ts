import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { runTool } from '../../host/tools.js';
import { writeTinyDisk } from '../../vm/testing/tiny-disk.js';
import { diskOf } from '../disk-image.js';
import { imageNames } from '../store.js';
import { type ImportOptions, importImage } from './index.js';

const folder = mkdtempSync(join(tmpdir(), 'rollbox-test-'));
t.teardown(() => rmSync(folder, { recursive: true }));
const at = (name: string): string => join(folder, name);
const qemuImg = (...args: string[]): Promise<string> => runTool('env', ['-C', folder, 'qemu-img', ...args]);
const load = (name: string, more: Partial<ImportOptions> = {}) =>
  importImage({ store: at('store'), scratch: at('scratch'), source: at(name), ...more });

await writeTinyDisk(at('tiny.img'));
await qemuImg('convert', '-O', 'qcow2', 'tiny.img', 'good.qcow2');

t.test('a disk that cannot be trusted is refused', async (t) => {
  const good = readFileSync(at('good.qcow2'));
  const tableOffset = Number(good.readBigUInt64BE(40));
  const astray = Buffer.from(good);
  astray.writeBigUInt64BE(1n << 40n, tableOffset);
  writeFileSync(at('astray'), astray);
  writeFileSync(at('short'), good.subarray(0, tableOffset + 4096));
  await qemuImg('create', '-f', 'qcow2', '-b', at('tiny.img'), '-F', 'raw', 'backed');
  await qemuImg('create', '-f', 'qcow2', '-o', 'data_file=data', 'parted', '1M');
  await qemuImg('create', '-f', 'qcow2', 'huge', '17T');
  await qemuImg('convert', '-O', 'vmdk', 'tiny.img', 'foreign');
  const refusals = {
    backed: { code: 'unsupported', message: /has a backing file/ },
    parted: { code: 'unsupported', message: /data in another file/ },
    foreign: { code: 'unsupported', message: /qemu-img convert -f vmdk/ },
    huge: { code: 'invalid', message: /size is 18691697672192 bytes/ },
    astray: { code: 'invalid', message: /damaged/ },
    short: { code: 'invalid', message: /damaged/ },
  };
  for (const [name, refusal] of Object.entries(refusals)) await t.rejects(load(name), refusal, name);
  await t.rejects(load('tiny.img', { limits: { layerBytes: 300_000 } }), {
    message: /more than 300000 bytes/,
  });
  t.same(await imageNames(at('store')), []);
});

t.test('a disk is converted once, however it is to be booted', async (t) => {
  const first = await load('tiny.img');
  t.has(first, { name: 'tiny', converted: 1 });
  t.same(diskOf(first), { firmware: 'bios', bus: 'virtio', guest: false, sizeBytes: 32 << 20 });
  const second = await load('tiny.img', { disk: { firmware: 'uefi', guest: true } });
  t.has(second, { layers: first.layers, converted: 0, reused: 1 });
  t.has(diskOf(second), { firmware: 'uefi', guest: true });
});
