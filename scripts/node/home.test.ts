import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { ID_PATTERN } from '../../actors/protocol/subjects.js';
import { scratchFolder } from '../testing/scratch.js';
import { mergeConfig, rememberedConfig, settingsOf } from './config.js';
import { assumeIdentity, newNodeId, readIdentity } from './identity.js';
import { daemonPid, lock, lockHome, tryLock } from './lock.js';
import { boundedLogFile } from './log-file.js';

t.test('files of format 1 open', async (t) => {
  const home = scratchFolder(t);
  writeFileSync(join(home, 'config.json'), '{"format":1,"config":{"listen":"0.0.0.0:4222","graceMs":90000}}');
  writeFileSync(
    join(home, 'identity.json'),
    '{"format":1,"node":"a-1","cluster":"c","privateTokenSha256":null}',
  );
  t.strictSame(rememberedConfig(home), { listen: '0.0.0.0:4222', graceMs: 90_000 });
  t.strictSame(settingsOf(rememberedConfig(home)), { graceMs: 90_000 });
  t.match(readIdentity(home), { node: 'a-1', cluster: 'c' });
  writeFileSync(join(home, 'config.json'), '{"format":2}');
  t.throws(() => rememberedConfig(home), /config.json is damaged, or a newer Rollbox wrote it/);
});

t.test('settings that cannot work together are refused', async (t) => {
  t.throws(() => mergeConfig({}, { nodeId: 'any' }), /every node/);
  t.throws(() => mergeConfig({ listen: ':1' }, { url: 'nats://a' }), /--reset/);
  t.throws(() => mergeConfig({}, { replicas: 3 }), /needs a NATS cluster/);
  t.throws(() => mergeConfig({}, { url: 'nats://u:p@a' }), /holds a credential/);
  t.throws(() => mergeConfig({}, { url: 'tls://a', certFile: '/c' }), /go together/);
  t.throws(() => mergeConfig({}, { graceMs: 2000 }), /three times/);
  t.strictSame(mergeConfig({ url: 'a', token: 't' }, { credsFile: '/c' }), { url: 'a', credsFile: '/c' });
});

t.test('a home keeps its identity while it has sandboxes', async (t) => {
  const home = scratchFolder(t);
  const first = { node: 'a', cluster: 'c1', privateTokenSha256: null };
  assumeIdentity(home, first, 0);
  t.throws(() => assumeIdentity(home, { ...first, cluster: 'c2' }, 2), /2 sandboxes of cluster c1/);
  t.throws(() => assumeIdentity(home, { ...first, node: 'b' }, 1), /1 sandbox as node "a"/);
  assumeIdentity(home, { ...first, cluster: 'c2' }, 0);
  t.equal(readIdentity(home)?.cluster, 'c2');
  for (const host of ['', '_x y.example', 'é', 'h'.repeat(99)]) t.match(newNodeId(host), ID_PATTERN);
});

t.test('a SIGKILL releases the lock, though a child lives on', async (t) => {
  const home = scratchFolder(t);
  const script = `
    import { spawn } from 'node:child_process';
    import { lockHome } from ${JSON.stringify(new URL('./lock.js', import.meta.url))};
    await lockHome(process.argv[1]);
    console.log(spawn('sleep', ['600'], { detached: true, stdio: 'ignore' }).pid.toString());`;
  const holder = spawn(process.execPath, ['--input-type=module', '-e', script, home]);
  const child = Number(await once(holder.stdout, 'data'));
  t.teardown(() => void process.kill(child, 'SIGKILL'));
  t.equal(daemonPid(home), holder.pid);
  t.equal(tryLock(join(home, 'node.lock')), null);
  await t.rejects(lockHome(home), new RegExp(`Another node \\(process ${holder.pid}\\)`));

  await Promise.all([once(holder, 'exit'), holder.kill('SIGKILL')]);
  t.equal(daemonPid(home), null);
  const descriptor = await lock(join(home, 'node.lock'), 60_000);
  t.type(descriptor, 'number');
  closeSync(descriptor!);
});

t.test('a process that has the id of a dead daemon is not taken for it', async (t) => {
  const home = scratchFolder(t);
  writeFileSync(join(home, 'node.lock'), `${process.pid} 1 another-boot`);
  t.equal(daemonPid(home), null);
});

t.test('the log keeps its latest lines in two bounded files', async (t) => {
  const folder = scratchFolder(t);
  const log = boundedLogFile(join(folder, 'log'), 100);
  for (let line = 0; line < 105; line++) log.write(`${String(line).padStart(9)}\n`);
  t.strictSame(
    readdirSync(folder).map((file) => statSync(join(folder, file)).size),
    [50, 100],
  );
  t.match(readFileSync(join(folder, 'log'), 'utf8'), /104\n$/);
});
