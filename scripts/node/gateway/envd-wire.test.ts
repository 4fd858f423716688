// What E2B's packages do not show by themselves: two gateways on one sandbox, signed URLs, and bad requests.
import { gzipSync } from 'node:zlib';
import { CommandExitError, Sandbox } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';
import { TestNode, until } from '../../testing/test-node.js';

const { node, http } = await startGateway(t);
const second = new TestNode(t);
const box = await Sandbox.create({ timeoutMs: 3_600_000, requestTimeoutMs: 600_000 });
await second.up(['--url', node.file.url, '--token', node.file.token!]);
const otherHttp = second.file.http;
const watcher = await second.connect();
await until('they hear each other', async () => (await watcher.status()).nodes.length === 2);

const { envdAccessToken } = box as unknown as { envdAccessToken: string };
const ADDRESSED = { 'e2b-sandbox-id': box.sandboxId, 'x-access-token': envdAccessToken };

type Body = string | Uint8Array;
const post = (url: string, type: string, body: Body, headers = {}): Promise<Response> =>
  fetch(url, { method: 'POST', body, headers: { ...ADDRESSED, 'content-type': type, ...headers } });
const told = async (answer: Response | Promise<Response>): Promise<string> =>
  `${(await answer).status} ${await (await answer).text()}`;
const call = async <T>(base: string, method: string, message: object): Promise<T> =>
  (await post(`${base}/${method}`, 'application/json', JSON.stringify(message))).json() as T;

function framed(message: object, sizeBytes = JSON.stringify(message).length): Buffer {
  const bytes = Buffer.from(`\0    ${JSON.stringify(message)}`);
  bytes.writeUInt32BE(sizeBytes, 1);
  return bytes;
}
const stream = (method: string, body: Body, headers = {}): Promise<Response> =>
  post(`${http}/${method}`, 'application/connect+json', body, headers);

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

await t.test('a silent command has keep-alives, and is found by its tag', async (t) => {
  const start = framed({ process: { cmd: 'sleep', args: ['1000'] }, tag: 'a/tag' });
  const { body } = await stream('process.Process/Start', start, { 'keepalive-ping-interval': '1' });
  let [text, signalled] = ['', false];
  for await (const piece of body!) {
    text += Buffer.from(piece).toString('latin1');
    if (signalled || !text.includes('{"event":{"keepalive":{}}}')) continue;
    signalled = true;
    t.match(await call(http, 'process.Process/List', {}), { processes: [{ tag: 'a/tag' }] });
    await call(http, 'process.Process/SendSignal', { process: { tag: 'a/tag' }, signal: 'SIGNAL_SIGTERM' });
  }
  t.match(text, /"exitCode":-1.*"signal: terminated".*\{\}$/s);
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

await t.test('bad calls are refused, and run nothing', async (t) => {
  const client = await node.connect();
  const count = async (): Promise<number> => (await client.trajectory(box.sandboxId)).sandbox.stepCount;
  const before = await count();
  const [START, good] = ['process.Process/Start', { process: { cmd: 'true' } }];
  const unary = (method: string, body: string): Promise<Response> =>
    post(`${http}/${method}`, 'application/json', body);
  const upload = (query: string, type: string, body: Body, headers = {}): Promise<Response> =>
    post(`${http}/files?${query}`, type, body, headers);
  const [OCTETS, FORM, GZIP] = [
    'application/octet-stream',
    'multipart/form-data; boundary=b',
    { 'content-encoding': 'gzip' },
  ];
  const part = '--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/cut"\r\n\r\nhalf';
  const cases: [() => Promise<Response>, RegExp][] = [
    [() => stream(START, framed(good), { 'x-access-token': 'wrong' }), /unauthenticated/],
    [() => stream(START, framed(good), { 'e2b-sandbox-id': 'another' }), /unauthenticated/],
    [() => stream(START, framed(good, 2 ** 31)), /invalid_argument.*at most 16777216 bytes/],
    [() => stream(START, framed(good, 100)), /invalid_argument.*middle of a frame/],
    [() => stream(START, Buffer.concat([framed(good), framed(good)])), /exactly one message/],
    [() => stream(START, framed({ process: { cmd: 'a\0b' } })), /invalid_argument.*NUL/],
    [() => stream(START, framed(good), { 'connect-timeout-ms': 'soon' }), /^400 .*connect-timeout-ms/],
    [() => post(`${http}/${START}`, 'application/connect+proto', ''), /^415 .*unimplemented/],
    [() => unary('process.Process/Dance', '{}'), /"unimplemented"/],
    [() => unary('process.Process/SendSignal', '{"process":{}}'), /^400 .*pid or a tag/],
    [() => unary('filesystem.Filesystem/Stat', '{'), /^400 .*invalid_argument.*not JSON/],
    [() => unary('filesystem.Filesystem/Remove', '{}'), /^400 .*path/],
    [() => upload('', OCTETS, 'x'), /^400 .*Name the file/],
    [() => upload('path=/tmp/cut', 'text/plain', 'x'), /^400 .*multipart/],
    [
      () => upload('path=/tmp/cut', OCTETS, gzipSync('whole').subarray(0, -6), GZIP),
      /^400 .*gzip is malformed/,
    ],
    [() => upload('path=/tmp/cut', OCTETS, 'x', { 'x-metadata-a': 'x'.repeat(3000) }), /^400 .*metadata/],
    [() => upload('', FORM, part), /^400 .*form is malformed/],
    [() => upload('', FORM, 'no boundary'), /^400 /],
    [() => upload('', 'multipart/form-data', part), /^400 .*form is malformed/],
  ];
  for (const [send, expected] of cases) t.match(await told(send()), expected, String(expected));
  t.equal(await count(), before);
});
