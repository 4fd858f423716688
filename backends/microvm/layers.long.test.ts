import { existsSync, readFileSync, rmSync } from 'node:fs';
import { mkdir, mkdtemp, symlink, writeFile } from 'node:fs/promises';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import t from 'tap';
import { LIMITS } from '../../actors/protocol/limits.js';
import { ownStore } from '../container/testing/own-store.js';
import { STORE } from '../container/testing/test-backend.js';
import { pidOf } from '../host/qemu/qemu-process.js';
import { CACHE } from '../host/qemu/toolkit.js';
import { runTool } from '../host/tools.js';
import { packFolder } from '../images/pack.js';
import { addLayer, hexOf, saveImage } from '../images/store.js';
import { Site, until } from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';

const store = await ownStore(t);
await mkdir(join(STORE, CACHE), { recursive: true });
if (!existsSync(join(store, CACHE))) await symlink(join(STORE, CACHE), join(store, CACHE));
const { backend } = await TestMachines.open(t, MicrovmBackend, { store });
const site = new Site(backend);

async function addImage(name: string, fill: (folder: string) => Promise<unknown>): Promise<string> {
  const folder = await mkdtemp(join(store, 'tree-'));
  await fill(folder);
  await packFolder(folder, `${folder}.erofs`);
  const digest = await addLayer(store, `${folder}.erofs`);
  await saveImage(store, { name, layers: [digest], env: {}, user: 'root', workdir: '/' });
  return digest;
}

await t.test('the most layers stack in order, and are there after a pause', async (t) => {
  const names = Array.from({ length: LIMITS.layers - 1 }, (_, index) => `layer${index}`);
  for (const name of names) {
    await addImage(name, (folder) =>
      Promise.all(['top', name].map((file) => writeFile(join(folder, file), name))),
    );
  }
  const box = await site.sandbox(t, { image: await backend.resolve('base', names) });
  await backend.freeze(box.placement.id);
  await backend.reclaim(box.placement.id, 'memory');
  await backend.thaw(box.placement.id);
  t.equal(await box.text('cat /top; echo; ls -d /layer* | wc -l; cat /layer0'), 'layer126\n127\nlayer0');
});

await t.test('a layer in repeated use comes to be shared, and looks the same', async (t) => {
  const digest = await addImage('odd', async (folder) => {
    await writeFile(join(folder, 'large'), randomBytes(2 << 20));
    const make = `mkdir -p odd usr/share etc; mv large odd; cd odd; echo x > tiny; ln tiny hard; ln -s tiny soft; mkfifo pipe
      chown 1234:99 tiny; chmod 4750 tiny; touch -d @1234567890.123456789 tiny; mknod ../etc/debian_version c 0 0
      python3 -c 'import os; os.setxattr("../usr/share", "trusted.overlay.opaque", b"y"); os.setxattr("large", "user.a", b"b")'`;
    await runTool('env', ['-C', folder, 'sh', '-ec', make]);
  });
  const copy = join(STORE, CACHE, 'layers', `${hexOf(digest)}.erofs`);
  t.teardown(() => rmSync(copy, { force: true }));
  const image = await backend.resolve('base', ['odd']);
  const look = `cd /odd; stat -c '%N %A %u:%g %h %s %.9Y' *; md5sum large; ls /usr/share /etc/debian_version 2>&1
    python3 -c 'import os; print(os.getxattr("large", "user.a"))'`;
  const [first] = [await site.sandbox(t, { image }), await site.sandbox(t, { image })];
  await until('it has a copy', () => existsSync(copy));
  const later = await site.sandbox(t, { image });
  const seen = await first.text(look);
  t.match(seen, /'tiny' -rwsr-x--- 1234:99 2 2 1234567890.*No such file.*b'b'/s);
  t.equal(await later.text(look), seen);
  t.match(
    readFileSync(`/proc/${pidOf(backend.runner.folderOf(later.placement.id))}/maps`, 'utf8'),
    '/base/slot1',
  );
});

await t.test('two cores, more memory and the best-effort class', async (t) => {
  const box = await site.sandbox(t, { cpus: 2, memoryMb: 3000, priority: 'best-effort' });
  const pid = pidOf(backend.runner.folderOf(box.placement.id));
  t.match(readFileSync(`/proc/${pid}/cgroup`, 'utf8'), /best-effort\/microvm-/);
  t.ok(Number(await box.text("free -m | awk '/Mem/ { print $7 }'")) > 3000);
});
