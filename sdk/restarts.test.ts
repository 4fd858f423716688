// Losing the daemon or NATS kills no sandbox, and no caller notices.
import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import t from 'tap';
import { TestNode, until } from '../scripts/testing/test-node.js';
import { Gate } from './testing/real.js';

const node = await TestNode.start(t);
const client = await node.connect();

await t.test(
  'commands that are running when the daemon is killed finish, for their waiting callers',
  async (t) => {
    const box = await client.sandbox();
    await box.shell('cd /tmp; X=kept');
    const [whileDead, afterwards] = [new Gate(), new Gate()];
    let streamed = '';
    const first = box.exec(`echo a >>/tmp/count; ${whileDead.wait}; echo one; exit 3`);
    await whileDead.reached();
    const second = box.shell(`echo b >>count; echo before; ${afterwards.wait}; echo $X`, {
      onStdout: (text) => (streamed += text),
    });
    await until('output has been streamed', () => streamed === 'before\n');

    await node.killDaemon();
    await whileDead.open();
    const third = box.shell('cat count');
    await node.up();
    t.match(await first, { exitCode: 3, stdout: 'one\n', replayed: false });
    await afterwards.open();
    t.same([(await second).stdout, streamed], ['before\nkept\n', 'before\nkept\n']);
    t.equal((await third).stdout, 'a\nb\n');
    t.equal((await client.history(box.name)).steps.length, 4);
  },
);

await t.test('so do they when NATS is killed, alone or with the daemon', async (t) => {
  const box = await client.sandbox();
  for (const withDaemon of [false, true]) {
    const gate = new Gate();
    const running = box.shell(`echo a >>/tmp/count; ${gate.wait}; echo done`);
    await gate.reached();
    if (withDaemon) await node.killDaemon();
    await node.killNats();
    const queued = box.shell('echo b >>/tmp/count');
    await gate.open();
    if (withDaemon) await node.up();
    t.match([await running, await queued], [{ stdout: 'done\n' }, { ok: true }]);
  }
  t.equal(await box.files.readText('/tmp/count'), 'a\nb\na\nb\n');
});

await t.test("a caller's own retry loop runs a command once, though the SDK gave up on it", async (t) => {
  const gate = new Gate();
  const name = 'hasty';
  await client.sandbox({ name });
  const hasty = await node.connect({ retryForMs: 0 });
  let failures = 0;
  const insist = <T>(call: () => Promise<T>) =>
    until('a call succeeds', () =>
      call().catch((error) => (error.retryable && ++failures ? null : Promise.reject(error))),
    );
  const box = await insist(() => hasty.sandbox({ name }));
  const result = insist(() => box.exec(`echo a >>/tmp/count; ${gate.wait}; cat /tmp/count`));
  await gate.reached();
  failures = 0;
  await node.killDaemon();
  await until('the SDK has given up', () => failures > 0);
  await node.up();
  await gate.open();
  t.equal((await result).stdout, 'a\n');
  t.equal((await client.history(name)).steps.length, 1);
});

await t.test('secrets reach the sandbox and no disk, and are masked after a restart too', async (t) => {
  const [secret, rotated, plain] = [randomUUID(), randomUUID(), randomUUID()];
  const box = await client.sandbox({ name: 'secret', secrets: { KEY: secret }, env: { PLAIN: plain } });
  const gate = new Gate();
  const results = [await box.exec('echo "<$KEY>"; echo "$KEY" >&2')];
  t.equal((await box.exec('printf %s "$KEY" | rev')).stdout, [...secret].reverse().join(''));
  let streamed = '';
  const split = box.exec(`printf "<%s" "\${KEY:0:20}"; ${gate.wait}; echo "\${KEY:20}>"`, {
    onStdout: (text) => (streamed += text),
  });
  await gate.reached();
  await node.killDaemon();
  await node.up();
  await gate.open();
  results.push(await split, await box.shell('echo "<$KEY>"'));
  await box.exec('echo "<$KEY>" >/dev/shm/copy');
  results.push({ stdout: await box.files.readText('/dev/shm/copy') });
  const masked = results[0].stdout;
  t.match(masked, /^<.+>\n$/);
  t.notMatch(masked, secret.slice(0, 8));
  t.same([...results.map(({ stdout }) => stdout), streamed], Array(5).fill(masked));

  const next = await client.sandbox({ name: 'secret', secrets: { KEY: rotated }, env: { PLAIN: plain } });
  const echoed = await next.exec('printf %s "$KEY" | rev; echo; echo "$KEY"', { key: 'rotated' });
  t.match(echoed.stdout, [...rotated].reverse().join(''));
  t.notMatch(echoed.stdout, rotated);

  const { events } = await client.history('secret');
  t.same(events[0].secretNames, ['KEY']);
  // Stopping NATS flushes its files. That the plain value is then found shows that the search can see them.
  const filesWith = (text: string) =>
    execFileSync('sh', ['-c', 'grep -rlaF -D skip -e "$0" "$1"; true', text, node.home], {
      encoding: 'utf8',
    });
  t.equal(filesWith(secret) + filesWith(rotated), '');
  await node.down();
  t.equal(filesWith(secret) + filesWith(rotated), '');
  t.match(filesWith(plain), /\.blk$/m);
});
