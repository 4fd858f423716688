// Template builds, by the real `e2b` package on a real node.
import { randomUUID } from 'node:crypto';
import { chmodSync, linkSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Sandbox, Template, waitForFile, type TemplateClass } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';
import { until } from '../../testing/test-node.js';

const { node, http, variables } = await startGateway(t);
const client = await node.connect();
/** The store and its cache are shared with other runs. */
const unique = randomUUID().slice(0, 8);
const [FIRST, SECOND, RACED] = ['first', 'second', 'raced'].map((name) => `${name}-${unique}`);
t.teardown(async () => {
  for (const { name } of await client.images.list())
    if (name.includes(unique)) await client.images.remove(name);
});

const context = join(node.folder, 'context');
for (const path of ['dev/run.sh', 'dev/deep/a', 'one.txt', 'two.txt']) {
  mkdirSync(dirname(join(context, path)), { recursive: true });
  writeFileSync(join(context, path), `echo ${path} ${unique}\n`);
}
chmodSync(join(context, 'dev/run.sh'), 0o755);
symlinkSync('deep/a', join(context, 'dev/soft'));
linkSync(join(context, 'dev/deep/a'), join(context, 'dev/hard'));
const fromBase = () => Template({ fileContextPath: context }).fromBaseImage();

async function build(template: TemplateClass, name: string, options = {}) {
  const log: string[] = [];
  const info = await Template.build(template, name, {
    ...options,
    onBuildLogs: ({ message }) => log.push(message),
  });
  return { ...info, log: log.join('\n') };
}

async function printed(template: string, script: string): Promise<string> {
  const sandbox = await Sandbox.create(template);
  const { stdout, stderr } = await (await client.attach(sandbox.sandboxId)).exec(script);
  await sandbox.kill();
  return stdout + stderr;
}

const first = () =>
  fromBase()
    .setEnvs({ APP: '/srv/app', PATH: '/srv/app/bin:$PATH' })
    .setWorkdir('$APP')
    .copy('dev', 'bin')
    .copy('*.txt', 'texts', { user: 'root', mode: 0o600 })
    .runCmd('run.sh; id -un > built-by');

t.test('each kind of step, then a sandbox of the result', async (t) => {
  t.equal(await Template.exists(FIRST), false);
  const built = await build(first(), FIRST, { cpuCount: 2, memoryMB: 256 });
  t.match(built.log, `\ndev/run.sh ${unique}`);
  t.equal(await Template.exists(FIRST), true);
  t.strictSame(
    (await printed(FIRST, 'pwd; id -un; cat built-by; stat -c "%n %U %a %h" bin/[hrs]* texts/*')).split('\n'),
    [
      ...['/srv/app', 'user', 'user'],
      ...['bin/hard user 644 2', 'bin/run.sh user 755 1', 'bin/soft user 777 1'],
      ...['texts/one.txt root 600 1', 'texts/two.txt root 600 1', ''],
    ],
  );
  t.has((await client.list()).at(-1), { cpus: 2, memoryMb: 256 });

  const again = await build(first().skipCache().runCmd('echo anew'), `${FIRST}:v2`);
  t.match(again.log, /Skipping upload of 'dev'[^]*CACHED .* RUN run\.sh[^]*\nanew/);
  await Template.assignTags(FIRST, ['stable']);
  await Template.removeTags(FIRST, ['default']);
  t.match(await Template.getTags(FIRST), [
    { tag: 'stable', buildId: built.buildId },
    { tag: 'v2', buildId: again.buildId },
  ]);
  await t.rejects(Sandbox.create(FIRST), { message: /tag 'default' does not exist/ });
});

t.test('a template on a template, whose start command has run when a sandbox is handed over', async (t) => {
  const template = Template({ fileContextPath: context })
    .fromTemplate(`${FIRST}:stable`)
    .copy('one.txt', 'renamed')
    .setStartCmd('sleep 0.2; echo $APP >> /tmp/a; mv /tmp/a /tmp/up; sleep infinity', waitForFile('/tmp/up'));
  const { buildId } = await build(template, SECOND);
  t.equal(await printed(`${SECOND}:${buildId}`, 'cat /tmp/up; sh renamed'), `/srv/app\none.txt ${unique}\n`);
});

t.test('workers that build one name at once share a run', async (t) => {
  const holding = fromBase().runCmd(`echo ${unique}; until [ -e /tmp/go ]; do sleep 0.05; done`);
  const builds = await Promise.all([1, 2, 3, 4].map(() => Template.buildInBackground(holding, RACED)));
  const logs = () => Promise.all(builds.map((each) => Template.getBuildStatus(each)));
  await until(
    'the step runs',
    async () =>
      (await logs()).every((each) => each.status === 'building') &&
      (await logs()).some((each) => each.logs.includes(unique)),
  );
  const benches = await client.list({ labels: { 'rollbox-build': '' }, statuses: ['running'] });
  t.equal(benches.length, 1);
  await (await client.attach(benches[0].name)).files.write('/tmp/go', '');
  await until('all are ready', async () => (await logs()).every(({ status }) => status === 'ready'));
  const [{ buildId }] = await Template.getTags(RACED);
  t.ok(builds.some((each) => each.buildId === buildId));
});

t.test('a build that fails says where, and leaves no template', async (t) => {
  const name = `failed-${unique}`;
  const failures: [TemplateClass, RegExp][] = [
    [fromBase().runCmd('echo why; exit 3'), /step 1: RUN .* exit code 3.\n {2}\| why/],
    [Template().fromImage('no-such-image'), /base: .*no-such-image/],
    [fromBase().setStartCmd('echo broken; exit 4', 'false'), /start command failed \(4\).\nbroken/],
  ];
  await Promise.all(failures.map(([template, message]) => t.rejects(build(template, name), { message })));
  t.equal(await Template.exists(name), false);
  await t.rejects(build(fromBase(), 'no/slash'), { message: /^400: .*letters, digits/ });
  await t.rejects(Template.getBuildStatus({ templateId: name, buildId: randomUUID() }), {
    message: /404.*not found/,
  });

  const headers = { 'x-api-key': variables.E2B_API_KEY };
  const { url } = JSON.parse(await (await fetch(`${http}/templates/x/files/ab`, { headers })).text());
  t.notMatch(url, variables.E2B_API_KEY);
  t.equal((await fetch(url.slice(0, -4), { method: 'PUT', body: 'x' })).status, 401);
  t.equal((await fetch(`${http}/v3/templates`, { method: 'POST' })).status, 401);
});
