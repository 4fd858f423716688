import t from 'tap';
import { CLI, TestNode, until } from '../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();
const json = async (...args: string[]) => JSON.parse(await node.succeed([...args, '--json']));

t.test('exec passes on output, input and the exit code', async (t) => {
  t.strictSame(await node.cli(['exec', '--', 'echo out; echo err >&2; exit 7']), {
    code: 7,
    stdout: 'out\n',
    stderr: 'err\n',
  });
  const place = ['-u', 'user', '-w', '/tmp', '-e', 'A=b c'];
  t.equal(
    await node.succeed(['exec', ...place, '--', 'sh', '-c', 'echo $(id -un) $PWD $A']),
    'user /tmp b c\n',
  );
  t.equal(await node.succeed(['exec', '-i', '--', 'wc', '-c'], { input: Buffer.alloc(300_000) }), '300000\n');
  t.equal(await node.succeed(['exec', '-i', '--', 'echo deaf'], { input: null }), 'deaf\n');
  t.match(await node.cli(['exec', '--json', '--', "printf 'a\\377'"]), { stdout: '"stdoutBase64": "Yf8="' });
  t.match(await node.cli(['exec', '--timeout', '200ms', '--', 'sleep', '600']), {
    code: /^12[45]$/,
    stderr: /time/,
  });
  t.match(await node.cli(['exec', '--image', 'nope', '--', 'true']), {
    code: 125,
    stderr: /^rollbox: .*"nope".*\n$/,
  });
  const stopped = async () => (await client.list({ statuses: ['stopped'] })).length === 6;
  t.ok(await until('the six unnamed sandboxes are stopped', stopped));
});

t.test('exec streams, and forwards a signal', async (t) => {
  const running = node.launchCli([
    'exec',
    '--',
    'trap "exit 9" TERM; echo ready; while :; do sleep 0.1; done',
  ]);
  await until('it prints', () => running.printed.stdout === 'ready\n');
  running.child.kill('SIGTERM');
  t.equal((await running.ended).code, 9);
});

t.test("exec in a worker's sandbox neither fences it nor shifts its steps", async (t) => {
  const box = await client.sandbox({ name: 'worked' });
  await box.exec('echo one > /tmp/a');
  t.equal(await node.succeed(['exec', 'worked', '--', 'cat /tmp/a']), 'one\n');
  t.equal((await box.exec('echo two')).stdout, 'two\n');
  await box.stop();
  t.match(await node.cli(['exec', 'worked', '--', 'true']), { code: 125, stderr: /stopped/ });
  t.match(await node.cli(['exec', '--fresh', 'worked', '--', 'test -e /tmp/a']), { code: 1 });
  await client.stop('worked');
});

t.test('ls, stop and fault', async (t) => {
  const odd = 'a\x1b[2J\nb';
  for (const name of [odd, 'b', 'c', 'd']) await client.sandbox({ name, labels: { job: 'j', n: name } });
  await until(
    'they are listed',
    async () => (await client.list({ labels: { job: 'j' }, statuses: ['running'] })).length === 4,
  );
  t.match(await node.succeed(['ls', '-l', `n=${odd}`]), /^NAME .*\na\\u001b\[2J\\u000ab +running .*\n$/);
  t.match(await node.cli(['ls', '-s', 'runing']), { code: 2, stderr: /not a status.*running/ });

  t.match(await json('fault', 'lost', 'b'), { status: 'lost', error: { blame: 'platform' } });
  t.match(await node.cli(['stop', 'missing', 'c']), {
    code: 2,
    stdout: 'Stopped 1 sandbox.',
    stderr: /missing/,
  });
  t.match(await node.cli(['stop']), { code: 2, stderr: /names or --label/ });
  t.match(await json('stop', '-l', 'job=j'), { stopped: 2 });
  await until('they are listed', async () => (await client.list({ statuses: ['running'] })).length === 0);
  const lost = await json('ls', '-l', 'job=j', '-s', 'lost,evicted');
  t.strictSame(
    lost.map(({ name }) => name),
    ['b'],
  );
});

t.test('drain waits, gives up, evicts and is undone', async (t) => {
  const id = node.file.node;
  const holds = (count: number) =>
    until(`it holds ${count}`, async () => (await client.drain(id)).sandboxes === count);
  t.match(await node.cli(['drain', 'nobody']), { code: 2, stderr: `There are: ${id}` });
  const box = await client.sandbox();
  await holds(1);
  t.match(await node.cli(['drain', id, '--timeout', '1ms']), { code: 1, stdout: /still holds 1/ });
  const waiting = node.launchCli(['drain', id]);
  await until('it waits', () => waiting.printed.stderr.includes('waiting for 1 sandbox'));
  await box.stop();
  t.match(await waiting.ended, { code: 0, stdout: /is empty/ });

  t.match(await json('drain', id, '--undo'), { draining: false });
  const { name } = await client.sandbox();
  t.match(await json('drain', id, '--evict'), { sandboxes: 0 });
  t.equal((await client.history(name)).sandbox.status, 'evicted');
  await node.succeed(['drain', id, '--undo']);
});

t.test('status, env and doctor', async (t) => {
  t.match(await node.succeed(['status']), new RegExp(`\nNODE .*\n${node.file.node} +\\w+ +\\d+/4000 `));
  const elsewhere = new TestNode(t);
  const script = `${await node.succeed(['env'])}exec "$0" "$1" exec -- echo remote`;
  const remote = await elsewhere.launch('sh', ['-c', script, process.execPath, CLI]).ended;
  t.strictSame(remote, { code: 0, stdout: 'remote\n', stderr: '' }, 'with ROLLBOX_URL, no node is started');
  const wrong = { ROLLBOX_URL: node.file.url, ROLLBOX_TOKEN: 'wrong' };
  t.match(await elsewhere.cli(['ls'], { env: wrong }), {
    code: 2,
    stderr: /^rollbox: .*refused the credential.*\n$/,
  });

  const { code, stdout } = await node.cli(['doctor', '--json']);
  const { ok, checks } = JSON.parse(stdout);
  t.equal(code, ok ? 0 : 1);
  t.match(checks[0], { name: 'packages', ok: true });
  t.match(JSON.stringify(checks), /seccomp/i);
});
