// One node for all the rows that a test file imports, since starting one costs more than most rows.
import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { startGateway } from '../../../testing/test-gateway.js';

const service = createServer((_, response) => response.end('served')).listen(0, '127.0.0.1');
await once(service.unref(), 'listening');
export const servicePort = service.address().port;

export const { node, http, variables } = await startGateway(t, {
  args: ['--service', `model=127.0.0.1:${servicePort}`, '--calls-max', '4', '--call-queue-max', '32'],
});
export const client = await node.connect();
