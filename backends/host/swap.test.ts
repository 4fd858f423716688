import { mkdtemp, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { addSwap, removeSwap, swapFile, swapLeftovers } from './swap.js';

async function homeIn(t, parent: string): Promise<string> {
  const home = await mkdtemp(join(parent, 'rollbox-test- '));
  t.teardown(async () => {
    await removeSwap(home);
    await rm(home, { recursive: true });
  });
  return home;
}

const timesOn = async (home: string) =>
  (await readFile('/proc/swaps', 'utf8')).split(swapFile(home).replaceAll(' ', '\\040')).length - 1;

await t.test('a swap file is added once, is private, and is removed', async (t) => {
  const home = await homeIn(t, tmpdir());
  await writeFile(swapFile(home), 'left from before a reboot', { mode: 0o644 });
  await addSwap({ home, sizeMb: 8 });
  const first = await stat(swapFile(home));
  await addSwap({ home, sizeMb: 8 });
  t.has(await stat(swapFile(home)), { size: 8 << 20, mode: 0o100600, birthtimeMs: first.birthtimeMs });
  t.same([await timesOn(home), swapLeftovers(home).length], [1, 1]);
  await removeSwap(home);
  await removeSwap(home);
  t.same([await timesOn(home), swapLeftovers(home)], [0, []]);
});

await t.test('what cannot work is refused, and leaves nothing', async (t) => {
  const home = await homeIn(t, tmpdir());
  for (const sizeMb of [0, -1, 1.5, NaN, 2 ** 40]) {
    await t.rejects(addSwap({ home, sizeMb }), { code: 'invalid', message: /whole number of MiB/ });
  }
  await t.rejects(addSwap({ home, sizeMb: 2 ** 24 }), { code: 'invalid', message: /does not fit/ });
  const inMemory = await homeIn(t, '/dev/shm');
  await t.rejects(addSwap({ home: inMemory, sizeMb: 8 }), { code: 'unsupported', message: /tmpfs.*ext4/ });
  t.same([home, inMemory].flatMap(swapLeftovers), []);
});
