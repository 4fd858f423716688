// Forks of microVMs with their memory, through a real node.
import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { layerPath, readImage } from '../../backends/images/store.js';
import { lendMachineCache } from '../../backends/microvm/testing/own-store.js';
import { nodeWithOwnStore } from '../testing/own-store.js';
import { until } from '../testing/test-node.js';

const { node, store, base } = await nodeWithOwnStore(t);
await lendMachineCache(store);
await node.up();
const client = await node.connect({ onProgress: (message) => t.comment(message) });

async function collect(): Promise<void> {
  await until(
    'holds are released',
    async () => !(await readdir(join(store, 'holds'))).join().includes('.hold'),
  );
  await client.images.gc();
}

const ASK = 'echo > /ask; cat /answer';

async function setUp() {
  const parent = await client.sandbox({ name: 'parent', backend: 'microvm', secrets: { TOKEN: 'hunter22' } });
  await parent.shell('mkfifo /ask /answer; kept=yes');
  await parent.spawn('n=0; while read < /ask; do echo $((n += 1)) > /answer; done');
  await parent.exec(ASK);
  return { parent, children: await parent.fork(2, { carry: 'memory' }) };
}

const { parent, children } = await setUp();
const { image } = (await client.history(children[0]!.name)).sandbox;
const saved = (await readImage(store, image))!.layers.slice(base.layers.length);
const stored = (): boolean[] => saved.map((layer) => existsSync(layerPath(store, layer)));

await t.test('children go on, and their steps count from 1', async (t) => {
  await parent.stop();
  for (const child of children)
    t.equal((await child.shell(`${ASK}; echo $kept $TOKEN`)).stdout, '2\nyes ********\n');
  t.same(
    (await client.history(children[0]!.name)).steps.map(({ number }) => number),
    [1],
  );
});

await t.test('a new daemon and a resumed worker have the same children', async (t) => {
  await children[0]!.pause();
  await node.killDaemon();
  await node.up();
  await collect();
  for (const child of (await setUp()).children) {
    t.match(await child.shell(`${ASK}; echo $kept $TOKEN`), { stdout: '2\nyes ********\n', replayed: true });
    t.equal((await child.exec(ASK)).stdout, '3\n');
    await child.stop();
  }
});

await t.test("a child's image starts it again, on a microVM with the same limits", async (t) => {
  const again = await client.sandbox({ backend: 'microvm', image, name: 'again' });
  t.equal((await again.exec(ASK)).stdout, '2\n');
  await again.stop();
  await t.rejects(client.sandbox({ image }), { code: 'unsupported', message: /only a microVM/ });
  await t.rejects(client.sandbox({ backend: 'microvm', image, name: 'small', memoryMb: 512 }), {
    code: 'invalid',
    message: /memoryMb 1024, not 512/,
  });
});

await t.test('the saved machine is kept with the trajectories that need it, and no longer', async (t) => {
  await collect();
  t.same(stored(), [true, true]);
  for (const { name } of await client.list()) await client.delete(name);
  await collect();
  t.same(stored(), [false, false]);
});
