import { addHost, setName } from '../../testing/test-network.js';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import t, { type Test } from 'tap';
import { TOOL_PATH } from '../../../backends/host/tools.js';
import { completionOf } from '../../testing/chat-server.js';
import { nodeWithOwnStore } from '../../testing/own-store.js';
import { CHECKOUT, TestNode, until } from '../../testing/test-node.js';
import { packHostedClient } from '../python.js';
import { examplesOf } from './testing/blocks.js';
import { Stage } from './testing/stage.js';

const DATA_HOST = '203.0.113.9';
const UNIT_TEST =
  'import unittest\nclass Test(unittest.TestCase):\n  def test(self): self.assertEqual(1 + 1, 2)\n';

/** The model server of the examples, at localhost:8000 and 10.0.0.5:8000 of this test's own namespace. */
async function serveModel(t: Test): Promise<void> {
  execFileSync('ip', ['address', 'add', '10.0.0.5', 'dev', 'lo'], { env: { PATH: TOOL_PATH } });
  const replyTo = (url: string | undefined, body: string): object => {
    if (url === '/v1/models') return { data: [{ id: 'tiny' }] };
    if (url === '/v1/completions') return { choices: [{ text: 'true' }] };
    return completionOf(body.includes('"assistant"') ? 'Done.' : '```sh\necho hi > /tmp/a\n```');
  };
  const server = createServer((request, response) => {
    text(request).then(
      (body) => response.end(JSON.stringify(replyTo(request.url, body))),
      () => response.destroy(),
    );
  });
  await once(server.listen(8000, '0.0.0.0'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
}

await t.test('on containers', async (t) => {
  const stage = await Stage.open((await nodeWithOwnStore(t)).node);
  const { node, client } = stage;
  stage.write('src/input.csv', '1,2\n');
  stage.write('toolkit/opt/tool', '');
  stage.write('tasks/42/repo/test_sum.py', UNIT_TEST);
  stage.write('tools/linters/Dockerfile', 'FROM base\nCOPY lint /opt/linters/bin/\n');
  stage.write('tools/linters/lint', '#!/bin/sh\nexec python3 -m tabnanny "$@"\n');
  await client.images.build({ name: 'task42', context: join(node.folder, 'tasks/42') });
  await client.images.define({ name: 'old-task', from: 'task42' });

  await packHostedClient(CHECKOUT);
  await serveModel(t);
  const host = await addHost(t, [DATA_HOST]);
  const files = node.launch(...host.inside(['python3', '-um', 'http.server', '-d', 'src', '80']));
  setName('data.example.com', DATA_HOST);
  await until('the data host listens', () => files.printed.stdout);

  await stage.check(t, examplesOf('long'), async ({ page }) => {
    if (page !== 'docs/ports.md') return;
    const site = await client.sandbox({ name: 'run7/site' });
    await site.spawn('python3 -m http.server 8000');
    await (await site.ports.connect(8000, { waitMs: 120_000 })).close();
  });
});

await t.test('on virtual machines', async (t) => {
  await (await Stage.open(new TestNode(t))).check(t, examplesOf('vm'));
});
