import './testing/own-network.js';
import { request } from 'node:http';
import { join } from 'node:path';
import type { Locator } from 'playwright-core';
import t from 'tap';
import { clusterSource } from '../replay/cluster-source.js';
import { TestNode, until } from '../testing/test-node.js';
import { serveUi } from './server.js';
import { launchBrowser } from './testing/browser.js';
import { lengthened } from './testing/long-source.js';
import { HOSTILE_NAME, runRollouts } from './testing/rollouts.js';

const [node, browser] = await Promise.all([TestNode.start(t), launchBrowser()]);
t.teardown(() => browser.close());
const client = await node.connect();

async function startUi(args: string[] = [], env = {}) {
  const launched = node.launchCli(['ui', '--port', '0', '--json', ...args], { env });
  const { child, printed } = launched;
  await until('the page is served', () => printed.stdout.includes('\n') || child.exitCode !== null);
  if (child.exitCode !== null) throw new Error(printed.stderr);
  return { ...launched, ...(JSON.parse(printed.stdout) as { url: string; signInUrl: string }) };
}

const [ui, page] = await Promise.all([startUi(), browser.newPage(), runRollouts(client)]);
const { keyboard } = page;
const mishaps: string[] = [];
page.setDefaultTimeout(120_000);
page.on('pageerror', (error) => mishaps.push(error.message));
page.on('dialog', (dialog) => mishaps.push(`dialog: ${dialog.message()}`));
page.on('console', (line) => /Content Security|Trusted/.test(line.text()) && mishaps.push(line.text()));
page.on('request', (sent) => new URL(sent.url()).hostname !== '127.0.0.1' && mishaps.push(sent.url()));

const open = (path: string, fields: Record<string, string> = {}) =>
  page.goto(`${ui.url}${path}?${new URLSearchParams(fields)}`);
const see = (selector: string, hasText?: string | RegExp) =>
  page.locator(selector, { hasText }).first().waitFor();
const step = (number: number): Locator => page.locator(`[data-step="${number}"]`);
const chosen = (number: number) => see(`.row:focus [data-step="${number}"]`);
const styleOf = (of: Locator, property: string): Promise<string> =>
  of.evaluate((element, name) => getComputedStyle(element).getPropertyValue(name), property);
const inView = (of: Locator) =>
  until('it is in view', async () => {
    const box = await of.boundingBox();
    return box && box.y >= 0 && box.y < page.viewportSize()!.height;
  });

async function checkNarrow(): Promise<void> {
  await page.setViewportSize({ width: 360, height: 720 });
  await until(
    `${page.url()} fits a phone`,
    async () => (await page.evaluate<number>('document.documentElement.scrollWidth')) <= 360,
  );
  await page.setViewportSize({ width: 1280, height: 720 });
}

function call(path: string, headers: Record<string, string> = {}, method = 'GET') {
  return new Promise<{ status?: number; headers: Record<string, unknown> }>((resolve, reject) => {
    request(ui.url + path, { method, headers, agent: false }, (response) => {
      resolve({ status: response.resume().statusCode, headers: response.headers });
    })
      .on('error', reject)
      .end();
  });
}
const bearer = { authorization: `Bearer ${node.file.token}` };

await t.test('a link asks for the credential, and then shows its step', async (t) => {
  await open('/rollout', { name: 'run/usual/1', step: '3' });
  await page.getByLabel('Token or link').fill('wrong');
  await keyboard.press('Enter');
  await see('[role=alert]', "not the cluster's token");
  await checkNarrow();
  await page.getByLabel('Token or link').fill(node.file.token!);
  await keyboard.press('Enter');
  await chosen(3);
  t.match(await step(3).innerText(), /cat tests\/answer.*exit 1.*No such file/s);
  const [cookie] = await page.context().cookies();
  t.match(cookie, { httpOnly: true, sameSite: 'Strict' });
  t.notMatch(cookie!.value + ui.signInUrl, node.file.token!, 'neither cookie nor link holds the token');
});

await t.test('the server refuses what it should', async (t) => {
  const status = async (...args: Parameters<typeof call>) => (await call(...args)).status;
  t.equal(await status('/api/jobs', bearer), 200);
  for (const route of [
    'about',
    'jobs',
    'rollouts',
    'search',
    'rollout',
    'image',
    'bytes',
    'nodes',
    'unknown',
  ]) {
    t.equal(await status(`/api/${route}`), 401, route);
  }
  t.equal(await status('/api/jobs', { cookie: `rollbox-ui-${new URL(ui.url).port}=guess` }), 401);
  t.equal(await status('/api/jobs', { ...bearer, host: 'rebound.example' }), 403);
  t.equal(await status('/api/jobs', { ...bearer, 'sec-fetch-site': 'same-site' }), 403);
  t.equal(await status('/api/session', { ...bearer, origin: 'http://127.0.0.1:1' }, 'POST'), 403);
  t.equal(await status('/api/jobs', bearer, 'DELETE'), 405);
  t.equal(await status('/api/session', { ...bearer, 'content-length': '9' }, 'POST'), 413);
  t.equal(await status('/..%2fserver.js', bearer), 404);
  for (const bad of ['rollouts?blame=nobody', 'rollouts?label=x', 'rollout?name=root&attempt=-1', 'job']) {
    t.equal(await status(`/api/${bad}`, bearer), 400, bad);
  }
  t.match((await call('/')).headers['content-security-policy'], "default-src 'none'");
});

await t.test('keys alone lead from the jobs to the odd group and its verdict', async (t) => {
  await keyboard.press('1');
  await see('h1', 'Jobs');
  await see('tr', 'run');
  const jobs = await page.locator('[data-row]').allInnerTexts();
  t.match(await page.locator('tbody tr', { hasText: /^run/ }).innerText(), /^run\s+4\s+0\.25\s+2\s+0\s+0/);
  await checkNarrow();
  for (let row = 0; row <= jobs.indexOf('run'); row++) await keyboard.press('j');
  t.equal(await styleOf(page.locator(':focus'), 'outline-style'), 'solid', 'the focus shows');
  await keyboard.press('Enter');
  await see('h2', '1 of 2 groups stands out');
  t.match(await page.locator('tbody tr').first().innerText(), /^odd\s*2 platform failures/);
  await checkNarrow();
  await keyboard.press('j');
  await keyboard.press('Enter');
  await see('tr', 'platform: lost');
  t.same((await page.locator('[data-row]').allInnerTexts()).sort(), ['run/odd/0', 'run/odd/1']);
  await checkNarrow();
  await keyboard.press('j');
  await keyboard.press('Enter');
  await see('.verdict', 'The platform failed');

  await keyboard.press('j');
  await chosen(1);
  await until('the address names the step', () => page.url().endsWith('attempt=1&step=1'));
  const red = step(1).locator('.part span', { hasText: 'red' });
  t.not(await styleOf(red, 'color'), await styleOf(step(1).locator('.part pre'), 'color'));
  await keyboard.press('Enter');
  await see('.step .facts', 'CPU time');
  await checkNarrow();
  await keyboard.press('?');
  await see('dialog[open]');
  await keyboard.press('Escape');
  await page.goBack();
  await see('h1', 'Rollouts');
});

await t.test('two rollouts are found by name and compared', async (t) => {
  await keyboard.press('2');
  await see('tr', 'grandchild');
  await keyboard.press('/');
  await keyboard.type('usual\n');
  await until('two are left', async () => (await page.locator('[data-row]').count()) === 2);
  for (const key of 'jxjxc') await keyboard.press(key);
  await see('.row:focus', 'They part here: different remembered values');
  t.equal(await page.locator('.toolbar h2').innerText(), 'Alike for 1 step');
  await keyboard.press('n');
  await see('.row:focus', 'different actions');
  await checkNarrow();
});

await t.test('a search leads to the step', async (t) => {
  await keyboard.press('3');
  await see('input:focus');
  await keyboard.type('No such FILE\n');
  await see('mark');
  t.same(await page.locator('mark').allInnerTexts(), ['No such file', 'No such file']);
  await checkNarrow();
  await keyboard.press('j');
  await keyboard.press('Enter');
  await chosen(3);
  await open('/search', { text: 'nowhere to be found' });
  await see('.empty', 'No step matches');
  await open('/rollout', { name: 'nobody' });
  await see('[role=alert]', 'Not found');
});

await t.test('the tree of forks, and the nodes', async (t) => {
  await open('/forks', { name: 'grandchild' });
  await see('.branch[aria-current]', 'grandchild');
  t.same(await page.locator('[data-row]').allInnerTexts(), ['root', 'first', 'second', 'grandchild']);
  t.same(await page.locator('li li li [data-row]').allInnerTexts(), ['grandchild']);
  await checkNarrow();
  await keyboard.press('4');
  await see('.legend .asked', '4 GiB');
  t.match(await page.locator('.chart .asked .line').getAttribute('d'), /^M[\d., ]+ h0/);
  await checkNarrow();
});

await t.test('hostile names and output stay text', async (t) => {
  await open('/job', { job: HOSTILE_NAME });
  await page.getByRole('link', { name: '<b>' }).click();
  await page.getByRole('link', { name: 'onerror' }).click();
  await see('h1', String.raw`<img src=x onerror=alert(1)>\u202egpj&step=1#/..`);
  const output = step(1).locator('.stdout');
  t.same((await output.innerText()).split('\n'), [
    '<script>alert(1)</script><a href="/x">link</a>',
    String.raw`\u001b]8;;javascript:alert(1)\u0007click\u001b]8;;\u0007`,
    'rm -rf',
    String.raw`harmless \u001b[2Jconcealed \u202egpj.exe\u200b`,
    String.raw`faint \u001b[`,
    'unswallowed',
  ]);
  t.equal(await output.locator('pre :not(span)').count(), 0);
  t.match(await styleOf(output.getByText('faint'), 'color'), /^oklch\(0\.52 /, 'no colour hides text');
  await checkNarrow();

  const picture = step(2).locator('img');
  await until(
    'the picture shows',
    async () => (await picture.evaluate((image) => image.naturalWidth)) === 64,
  );
  t.same([await styleOf(picture, 'width'), await styleOf(picture, 'height')], ['64px', '48px']);
  t.match(await step(3).innerText(), '<svg');
  const part = `?${new URLSearchParams({ name: HOSTILE_NAME, step: '3', part: 'written' })}`;
  t.equal((await call(`/api/image${part}`, bearer)).status, 400);
  t.match((await call(`/api/bytes${part}`, bearer)).headers, {
    'content-type': 'application/octet-stream',
    'content-disposition': /^attachment/,
  });
  await keyboard.press('G');
  await see('.step', /^4.*1\n2\n.*show more.*100000It wrote 575\.1 KiB/s);
});

await t.test('a live rollout grows, with the output of a running command', async (t) => {
  const box = await client.attach('first');
  await open('/rollout', { name: 'first' });
  await see('.verdict', 'Not over yet');
  await page.getByRole('button', { name: 'Follow' }).click();
  await Promise.all(Array.from({ length: 12 }, () => box.exec('seq 5')));
  const running = await box.spawn('echo $((6 * 7)); exec sleep 600');
  await see('.part', /latest output\s*42/);
  await inView(step(13));
  await running.kill();
  await client.annotate('first', { reward: 0.5 });
  await see('.verdict .reward', '0.50');
  await see('.step', /^13.*SIGKILL/s);
  t.equal(await page.locator('.step .badge.live').count(), 0);

  await client.call({
    language: 'bash',
    code: 'echo "<b>41"',
    expected: '42',
    key: 'grade',
    parent: 'first',
  });
  await see('.verdict', 'The call "grade" graded it: wrong output');
  await keyboard.press('G');
  await see('.note', /call grade.*stdout<b>41expected42/s);

  await keyboard.press('g');
  await chosen(1);
  await until('the address names the attempt', () => page.url().includes('attempt=1'));
  await client.sandbox({ name: 'first', ifExists: 'restart' });
  await page.getByRole('link', { name: 'Latest attempt' }).click();
  await see('.toolbar h2', /^0 steps/);
});

await t.test('the document stays small at 10,000 steps', async (t) => {
  const source = lengthened(clusterSource(client), 10_000);
  const long = await serveUi(source, { host: '127.0.0.1', port: 0, token: null });
  t.teardown(() => long.close());
  await page.goto(long.signInUrl.replace('/#', '/rollout?name=run/usual/1&step=7000#'));
  await see('h2', '10,000 steps');
  for (const [key, number] of [
    ['Shift', 7000],
    ['n', 7002],
    ['G', 10_000],
    ['g', 1],
  ] as const) {
    await keyboard.press(key);
    await chosen(number);
    await inView(step(number));
    t.ok((await page.locator('*').count()) < 1500, `at step ${number}`);
  }
});

await t.test('an exported file needs no node, and opens by its printed link only', async (t) => {
  const file = join(node.folder, 'run.sqlite');
  await node.succeed(['export', '--all', '--out', file]);
  const served = await startUi(['--from', file], { ROLLBOX_HOME: join(node.folder, 'nothing') });
  t.equal((await fetch(`${served.url}/api/jobs`, { headers: bearer })).status, 401);
  await page.goto(served.signInUrl);
  await page.getByRole('link', { name: 'run', exact: true }).waitFor();
  t.equal(page.url(), `${served.url}/`, 'the key has left the address');
  await keyboard.press('4');
  await see('.empty', 'An exported file holds no nodes');
  await page.goto(`${served.url}/rollout?name=run/odd/0`);
  await see('.verdict', 'The platform failed');
});

await t.test('a page outlives its server, and says so', async (t) => {
  await open('/');
  await see('tr', 'run');
  const taken = await node.cli(['ui', '--port', new URL(ui.url).port]);
  t.match(taken, { code: 2, stderr: /Choose another --port/ });
  ui.child.kill('SIGINT');
  t.equal((await ui.ended).code, 0);
  await see('[role=alert]', 'Not updating');
  await see('tr', 'run');
});

t.same(mishaps, [], 'no error, dialog, breach of policy or request to another host');
