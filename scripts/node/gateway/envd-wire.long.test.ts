// What E2B's packages do not show by themselves: two gateways on one sandbox, and signed URLs.
import { CommandExitError, Sandbox } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';
import { TestNode, until } from '../../testing/test-node.js';
import { told, wireTo } from './testing/envd-wire.js';

const { node, http } = await startGateway(t);
const second = new TestNode(t);
const box = await Sandbox.create({ timeoutMs: 3_600_000, requestTimeoutMs: 600_000 });
await second.up(['--url', node.file.url, '--token', node.file.token!]);
const otherHttp = second.file.http;
const watcher = await second.connect();
await until('they hear each other', async () => (await watcher.status()).nodes.length === 2);

const { call } = wireTo(box);

await t.test('signed URLs work on a node that has never seen their sandbox', async (t) => {
  const elsewhere = (url: string): string => url.replace(http, otherHttp);
  const form = new FormData();
  form.append('file', new Blob(['signed']), 'ignored');
  const options = { user: 'root', useSignatureExpiration: 3600 };
  const uploadUrl = await box.uploadUrl('a b+.txt', options);
  t.match(
    await told(fetch(elsewhere(uploadUrl), { method: 'POST', body: form })),
    /^200 .*"\/root\/a b\+.txt"/,
  );
  const url = await box.downloadUrl('a b+.txt', options);
  t.equal(await told(fetch(url)), '200 signed');
  t.equal(await told(fetch(await box.downloadUrl('/root/a b+.txt'))), '200 signed');

  const bad = [
    url.replace('a+b', 'other'),
    url.replace('username=root', 'username=user'),
    url.replace('expiration=', 'expiration=1'),
    url.replace('v1_', 'v1_x'),
    url.replace(/&signature.*/, ''),
    uploadUrl,
    await box.downloadUrl('/etc/passwd', { useSignatureExpiration: -10 }),
  ];
  for (const each of bad)
    t.match(await told(fetch(elsewhere(each))), /^401 \{"code":401/, each.slice(http.length, 80));
});

await t.test('a process outlives its gateway, and is served by another', async (t) => {
  const far = await Sandbox.connect(box.sandboxId, {
    apiUrl: otherHttp,
    sandboxUrl: otherHttp,
    timeoutMs: 3_600_000,
  });
  const options = { background: true, stdin: true, timeoutMs: 0 } as const;
  const [cat, sleeper] = [
    await far.commands.run('cat', options),
    await far.commands.run('sleep 1000', options),
  ];
  await far.commands.sendStdin(cat.pid, 'far\n');
  const { watcherId } = await call<{ watcherId: string }>(otherHttp, 'filesystem.Filesystem/CreateWatcher', {
    path: '/tmp',
  });
  await box.files.makeDir('/tmp/one');
  const events = (base: string): Promise<unknown> =>
    call(base, 'filesystem.Filesystem/GetWatcherEvents', { watcherId });
  t.match(await events(http), { events: [{ type: 'EVENT_TYPE_CREATE', name: 'one' }] });
  t.same(await events(otherHttp), { events: [] });

  await second.killDaemon();
  const broken: unknown = await cat.wait().catch((error: unknown) => error);
  t.ok(broken instanceof Error && !(broken instanceof CommandExitError), 'a broken stream is no exit code');
  t.same(
    (await box.commands.list()).map(({ pid }) => pid),
    [cat.pid, sleeper.pid],
  );
  const joined = await box.commands.connect(cat.pid, { timeoutMs: 0 });
  await box.commands.sendStdin(cat.pid, 'near\n');
  await box.commands.closeStdin(cat.pid);
  t.has(await joined.wait(), { stdout: 'far\nnear\n', exitCode: 0 });
  t.equal(await box.commands.kill(sleeper.pid), true);
  t.same(await call(http, 'filesystem.Filesystem/RemoveWatcher', { watcherId }), {});
  t.has(await events(http), { code: 'not_found' });
});

await t.test('a list of processes that fits no single message', async (t) => {
  const script = `sleep 1000 # ${'x'.repeat(120_000)}`;
  const pids: number[] = [];
  while (pids.length < 10)
    pids.push((await box.commands.run(script, { background: true, timeoutMs: 0 })).pid);
  t.same(
    (await box.commands.list()).map(({ pid }) => pid),
    pids,
  );
  for (const pid of pids) await box.commands.kill(pid);
});
