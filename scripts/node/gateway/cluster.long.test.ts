// The gateway on several nodes, on a microVM, and on an operator's own NATS.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Sandbox } from 'e2b';
import t from 'tap';
import { findServerProgram } from '../../../journal/server/process.js';
import { freePorts } from '../../../journal/testing/cluster.js';
import { serverFolder } from '../../../journal/testing/servers.js';
import { apiKeyOf } from '../../../sdk/gateway/keys.js';
import { TestCluster } from '../../testing/test-cluster.js';
import { startGateway } from '../../testing/test-gateway.js';
import { TestNode, until } from '../../testing/test-node.js';

const through = ({ file }: TestNode) => ({
  apiUrl: file.http,
  sandboxUrl: file.http,
  apiKey: apiKeyOf(file.token ?? 'any'),
  domain: 'localhost',
});

await t.test("any node's gateway honours what another handed out", async (t) => {
  const { nodes } = await TestCluster.start(t, ['n1', 'n2']);
  const [first, second] = [through(nodes.n1), through(nodes.n2)];
  const box = await Sandbox.create({ ...first, sandboxUrl: second.sandboxUrl, idempotencyKey: 'once' });
  t.equal((await box.commands.run('echo across')).stdout, 'across\n');
  t.equal((await Sandbox.create({ ...second, idempotencyKey: 'once' })).sandboxId, box.sandboxId);
  t.equal(nodes.n1.file.metricsToken, nodes.n2.file.metricsToken);
  t.equal(await Sandbox.kill(box.sandboxId, second), true);
});

await t.test(
  'a NATS server that accepts any token opens nothing but the metrics, by their token',
  async (t) => {
    const [port] = await freePorts(1);
    const flags = ['-js', '-sd', serverFolder(t), '-a', '127.0.0.1', '-p', String(port)];
    const server = spawn(findServerProgram()!, flags, { stdio: 'ignore' });
    t.teardown(() => server.kill('SIGKILL') && once(server, 'exit'));
    const node = await TestNode.start(t, {
      args: ['--url', `nats://127.0.0.1:${port}`, '--store-size', '1GiB'],
    });
    await t.rejects(Sandbox.create(through(node)), /accepts any token/);
    const headers = { authorization: `Bearer ${node.file.metricsToken}` };
    t.equal((await fetch(`${node.file.http}/metrics`, { headers })).status, 200);
  },
);

await t.test("a microVM's fork keeps its processes", async (t) => {
  const { node } = await startGateway(t);
  const patient = { requestTimeoutMs: 900_000, timeoutMs: 3_600_000 };
  const box = await Sandbox.create({ ...patient, metadata: { 'rollbox:backend': 'microvm' } });
  const client = await node.connect();
  const run = async ({ sandboxId }, script) => (await client.attach(sandboxId)).exec(script);
  await run(box, 'setsid sleep 3600 > /dev/null 2>&1 &');
  await until('it sleeps', async () => (await run(box, 'grep -qx sleep /proc/[0-9]*/comm')).ok);
  const [child] = await box.fork(patient);
  t.ok((await run(child, 'grep -qx sleep /proc/[0-9]*/comm')).ok);
  t.ok((await child.getMetrics(patient))[0].memUsed > 0);
});
