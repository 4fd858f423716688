// Nodes and workers on an operator's NATS server that demands TLS and a client certificate.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { findServerProgram } from '../../journal/server/process.js';
import { LONG_GRACE } from '../testing/test-cluster.js';
import { TestNode, until } from '../testing/test-node.js';

const operator = new TestNode(t);

/** Self-signed, so it is its own authority. */
function makeCertificate(name: string): { certFile: string; keyFile: string } {
  const [certFile, keyFile] = ['cert', 'key'].map((part) => join(operator.folder, `${name}-${part}.pem`));
  const request =
    `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=${name} ` +
    '-addext subjectAltName=IP:127.0.0.1,DNS:localhost';
  execFileSync('openssl', [...request.split(' '), '-keyout', keyFile, '-out', certFile], { stdio: 'pipe' });
  return { certFile, keyFile };
}

const [server, member, stranger] = ['server', 'member', 'stranger'].map(makeCertificate);
writeFileSync(
  join(operator.folder, 'nats.conf'),
  `listen: "127.0.0.1:-1"
  jetstream { store_dir: streams }
  tls { cert_file: server-cert.pem, key_file: server-key.pem, ca_file: member-cert.pem, verify: true, timeout: 60 }`,
);
const { printed } = operator.launch(findServerProgram(), ['-c', 'nats.conf']);
const [, address] = await until('NATS listens', () =>
  /client connections on (127\.0\.0\.1:\d+)\s/.exec(printed.stderr),
);
const url = `tls://${address}`;
const flags = (authority, { certFile, keyFile }) => [
  ...['--url', url, '--tls-ca', authority.certFile, '--tls-cert', certFile, '--tls-key', keyFile],
  ...LONG_GRACE,
];

t.test('a node, the command line and the SDK all work over TLS', async (t) => {
  const node = await TestNode.start(t, { args: flags(server, member) });
  t.equal(await node.succeed(['exec', 'box', '--', 'echo over TLS | tee /note']), 'over TLS\n');
  const client = await node.connect({ tls: { caFile: server.certFile, ...member } });
  t.equal(await (await client.attach('box')).files.readText('/note'), 'over TLS\n');
});

t.test('a node does not start on a server that its authority has not signed', async (t) => {
  const refused = await new TestNode(t).cli(['up', ...flags(stranger, member)]);
  t.match(refused, { code: 1, stderr: /Cannot connect to NATS.*certificate/ });
});
