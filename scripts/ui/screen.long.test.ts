import './testing/own-network.js';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { writeTinyDisk } from '../../backends/vm/testing/tiny-disk.js';
import { clusterSource } from '../replay/cluster-source.js';
import { nodeWithOwnStore } from '../testing/own-store.js';
import { CHECKOUT, until } from '../testing/test-node.js';
import { serveUi } from './server.js';
import { launchBrowser } from './testing/browser.js';

await t.test("a full VM's screen, keys and serial port are in its timeline", async (t) => {
  const { node, folder, store } = await nodeWithOwnStore(t);
  const cache = join(process.env.ROLLBOX_STORE || join(CHECKOUT, '.cache/store'), 'machine-cache');
  mkdirSync(cache, { recursive: true, mode: 0o700 });
  symlinkSync(cache, join(store, 'machine-cache'));
  await writeTinyDisk(join(folder, 'tiny.raw'));
  await Promise.all([node.succeed(['image', 'import', 'tiny.raw']), node.up()]);
  const client = await node.connect({ onProgress() {} });
  const box = await client.sandbox({ name: 'screen', backend: 'vm', image: 'tiny', memoryMb: 32 });
  await box.serial.read({ until: 'count 0', timeoutMs: 180_000 });
  await box.keyboard.type('hello');
  await box.screenshot();
  await box.stop();

  const ui = await serveUi(clusterSource(client), { host: '127.0.0.1', port: 0, token: null });
  t.teardown(() => ui.close());
  const browser = await launchBrowser();
  t.teardown(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  await page.goto(ui.signInUrl.replace('/#', '/rollout?name=screen#'));
  const picture = page.locator('[data-kind=screenshot] img');
  t.equal(await until('the screen shows', () => picture.evaluate((image) => image.naturalWidth)), 720);
  t.match(await page.locator('[data-kind=serial] .part').innerText(), 'count 0');
  t.match(await page.locator('[data-kind=keyboard]').innerText(), 'hello');
});
