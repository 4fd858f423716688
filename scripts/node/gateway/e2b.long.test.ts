// E2B's own JavaScript package, where it takes time or runs by its own clock.
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Sandbox, TimeoutError } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';
import { CHECKOUT, until } from '../../testing/test-node.js';

const HOUR_MS = 3_600_000;
const { node, variables } = await startGateway(t);
const client = await node.connect();
const box = await Sandbox.create({ timeoutMs: HOUR_MS, requestTimeoutMs: 600_000 });
const { commands, files, git } = box;
const hoursLeft = async (box) => Math.round(((await box.getInfo()).endAt - Date.now()) / HOUR_MS);

await t.test('a time-out kills the command', async (t) => {
  // On a loaded machine, the client's own clock may run out before the command has begun.
  let timeoutMs = 150;
  const handle = await until('it has begun', () =>
    commands.run('sleep 1000', { background: true, timeoutMs: (timeoutMs *= 2) }).catch(() => null),
  );
  await t.rejects(handle.wait(), TimeoutError);
  await until('it is gone', async () => (await commands.list()).length === 0);
  const ended = await until('its end is recorded', async () =>
    (await client.history(box.sandboxId)).steps.find(
      ({ action, result }) => result && /sleep 1000/.test(JSON.stringify(action)),
    ),
  );
  t.equal(ended.result?.outcome, 'timed-out');
});

await t.test('git', async (t) => {
  const [origin, work, copy] = ['origin.git', 'work', 'copy'].map((name) => `/home/user/${name}`);
  await git.configureUser('Test', 'test@example.invalid');
  await git.init(origin, { bare: true, initialBranch: 'main' });
  await git.init(work, { initialBranch: 'main' });
  await git.remoteAdd(work, 'origin', origin);
  t.equal(await git.remoteGet(work, 'origin'), origin);
  const publish = async (text: string): Promise<void> => {
    await files.write(`${work}/file`, text);
    await git.add(work);
    await git.commit(work, `it's ${text}`);
    await git.push(work, { remote: 'origin', branch: 'main' });
  };
  await publish('one');
  await git.clone(origin, { path: copy });
  await publish('two');
  await git.pull(copy);
  t.equal(await files.read(`${copy}/file`), 'two');

  await git.createBranch(copy, 'side');
  t.has(await git.branches(copy), { branches: ['main', 'side'], currentBranch: 'side' });
  await git.checkoutBranch(copy, 'main');
  await git.deleteBranch(copy, 'side');
  await files.write(`${copy}/file`, 'three');
  t.has(await git.status(copy), { currentBranch: 'main', isClean: false });
  await git.restore(copy, { paths: ['file'] });
  t.has(await git.status(copy), { isClean: true });
  await git.reset(copy, { mode: 'hard', target: 'HEAD~' });
  t.equal(await files.read(`${copy}/file`), 'one');
  await git.setConfig('core.abbrev', '9');
  t.equal(await git.getConfig('core.abbrev'), '9');
  await git.dangerouslyAuthenticate({ username: 'name', password: 'word', host: 'git.invalid' });
  t.equal(await files.read('.git-credentials'), 'https://name:word@git.invalid\n');
});

await t.test('the replay shows who set a time-out', async (t) => {
  await box.setTimeout(2 * HOUR_MS);
  t.match(await node.succeed(['replay', box.sandboxId]), /deadline +stop in .*, set by gateway on /);
});

await t.test('the recipe in the docs', async (t) => {
  const [, program] = /```js\n(.*?)```/s.exec(readFileSync(join(CHECKOUT, 'docs/gateway.md'), 'utf8'));
  symlinkSync(join(CHECKOUT, 'node_modules'), join(node.folder, 'node_modules'));
  const { ended } = node.launch(process.execPath, ['--input-type=module', '-e', program], { env: variables });
  t.has(await ended, { code: 0, stdout: '42\n' });
});

await t.test('a new daemon has the same port and honours old handles; --e2b-internet', async (t) => {
  const box = await Sandbox.create({ timeoutMs: 2 * HOUR_MS });
  await node.killDaemon();
  await node.up(['--e2b-internet']);
  t.equal(await hoursLeft(box), 2);
  t.equal((await box.commands.run('echo still')).stdout, 'still\n');

  const rulesOf = async ({ sandboxId }) => (await client.info(sandboxId)).network;
  const open = await Sandbox.create({ network: { denyOut: ['198.51.100.0/24'] } });
  t.same(await rulesOf(open), { allow: ['internet'], deny: ['198.51.100.0/24'] });
  t.equal((await open.getInfo()).allowInternetAccess, true);
  await open.updateNetwork({ allowInternetAccess: false });
  t.same((await rulesOf(open)).allow, []);
  t.equal(await rulesOf(await Sandbox.create({ allowInternetAccess: false })), null);
});
