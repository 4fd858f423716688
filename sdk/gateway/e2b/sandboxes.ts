// The life of an E2B sandbox.
import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { readJson } from '../body.js';
import { sendJson, type Handler, type Routes } from '../exchange.js';
import { callerOf, ENVD_VERSION, sealGrant } from './access.js';

const strings = z.record(z.string(), z.string()).nullish();
const creation = z.object({
  templateID: z.string().default('base'),
  timeout: z.int().min(1).default(300),
  metadata: strings,
  envVars: strings,
});

const create: Handler = async (exchange) => {
  const { client, token } = await callerOf(exchange);
  const { templateID, timeout, metadata, envVars } = await readJson(exchange.request, creation);
  const { name, id, node } = await client.sandbox({
    name: `i${randomBytes(10).toString('hex')}`,
    image:
      templateID === 'base'
        ? (await client.images.define({ from: 'base', settings: { user: 'user', workdir: '/home/user' } })).id
        : templateID,
    lifetimeMs: timeout * 1000,
    labels: metadata,
    env: envVars,
  });
  sendJson(exchange.response, 201, {
    sandboxID: name,
    templateID,
    clientID: node,
    envdVersion: ENVD_VERSION,
    envdAccessToken: sealGrant(exchange.sealer, 'envd', { token, name, id }),
    trafficAccessToken: sealGrant(exchange.sealer, 'traffic', { token, name, id }),
    domain: exchange.request.headers.host?.replace(/^127\.0\.0\.1/, 'localhost'),
  });
};

export const SANDBOX_ROUTES: Routes = {
  'POST /sandboxes': create,
  'POST /v2/sandboxes': create,
  async 'DELETE /sandboxes/:id'(exchange) {
    await (await callerOf(exchange)).client.stop(exchange.params.id!);
    exchange.response.writeHead(204).end();
  },
};
