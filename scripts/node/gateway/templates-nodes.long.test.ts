// Template builds across nodes and projects, and when the building node dies.
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { buffer } from 'node:stream/consumers';
import { Sandbox, Template } from 'e2b';
import t from 'tap';
import { pack } from 'tar-stream';
import { apiKeyOf } from '../../../sdk/gateway/keys.js';
import { startGateway } from '../../testing/test-gateway.js';
import { TestNode, until } from '../../testing/test-node.js';

const { node: first, http, variables } = await startGateway(t);
const second = await TestNode.start(t, { args: ['--url', first.file.url, '--token', first.file.token!] });
const client = await first.connect();
const unique = randomUUID().replaceAll('-', '');
t.teardown(async () => {
  for (const { name } of await client.images.list())
    if (name.includes(unique)) await client.images.remove(name);
});

async function ask(node: string, path: string, body?: object) {
  const headers = { 'x-api-key': variables.E2B_API_KEY };
  const response = await fetch(node + path, {
    method: body ? 'POST' : 'GET',
    headers,
    body: JSON.stringify(body),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text && JSON.parse(text);
}

const outcomeOf = (build: { templateId: string; buildId: string }) =>
  until('the build has ended', async () => {
    const found = await Template.getBuildStatus(build);
    return ['ready', 'error'].includes(found.status) ? found : null;
  });

t.test('each request of a build may go to another node', async (t) => {
  const { buildID } = await ask(http, '/v3/templates', { name: unique });
  const { url } = await ask(second.file.http, `/templates/${unique}/files/${unique}`);
  const archive = pack();
  archive.entry({ name: 'note' }, 'carried');
  archive.finalize();
  const body = gzipSync(await buffer(archive));
  t.equal((await fetch(url.replace(second.file.http, http), { method: 'PUT', body })).status, 200);

  const steps = [
    { type: 'COPY', args: ['note', '/tmp/'], filesHash: unique },
    { type: 'RUN', args: ['cat /tmp/note'] },
  ];
  for (const node of [second.file.http, http])
    await ask(node, `/v2/templates/${unique}/builds/${buildID}`, { fromImage: 'base', steps });
  const { status, logs } = await outcomeOf({ templateId: unique, buildId: buildID });
  t.equal(status, 'ready');
  t.equal(logs.filter((line) => line === 'carried').length, 1);
});

t.test("a project's credential builds and judges, and its templates are its own", async (t) => {
  const { id } = await client.projects.create('team');
  const { token } = await client.credentials.issue({ project: id });
  const options = { apiKey: apiKeyOf(token) };
  const name = `team-${unique}`;
  writeFileSync(join(first.folder, 'note'), unique);
  await Template.build(
    Template({ fileContextPath: first.folder }).fromBaseImage().copy('note', '.'),
    name,
    options,
  );
  const sandbox = await Sandbox.create(name, options);
  t.equal(await sandbox.files.read('note'), unique);
  t.equal(await Template.exists(name), false);
  t.ok(await Sandbox.deleteSnapshot(name, options));
  const call = { language: 'python', code: '' };
  t.has(await ask(http, `/fusion/${options.apiKey}/run_code`, call), { status: 'Success' });
  const reader = await client.credentials.issue({ project: id, readOnly: true });
  await t.rejects(ask(http, `/fusion/${apiKeyOf(reader.token)}/run_code`, call), { message: /denied/ });
});

t.test('a build whose node is killed ends as failed', async (t) => {
  const endless = Template().fromBaseImage().runCmd('echo begun; sleep infinity');
  const build = await Template.buildInBackground(endless, unique, { apiUrl: second.file.http });
  await until('it runs', async () => (await Template.getBuildStatus(build)).logs.includes('begun'));
  await second.killDaemon();
  t.match(await outcomeOf(build), {
    status: 'error',
    reason: { message: /node that ran this build was lost/ },
  });
});
