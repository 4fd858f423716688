// E2B's data plane. The gateway stands in for envd, the agent that E2B runs in each sandbox.
import type { IncomingMessage } from 'node:http';
import { ENVD_PORT, sandboxAddressOf } from '../address.js';
import { sandboxOf } from '../e2b/access.js';
import type { Exchange, Service } from '../exchange.js';
import { download } from './download.js';
import { connectForm, gone, plainForm } from './faults.js';
import { FILESYSTEM_ROUTES } from './filesystem.js';
import { PROCESS_ROUTES } from './processes.js';
import { fileSession } from './signed-urls.js';
import { upload } from './upload.js';
import { WATCHER_ROUTES } from './watchers.js';

const isForEnvd = (request: IncomingMessage): boolean => sandboxAddressOf(request)?.port === ENVD_PORT;

export const envdCalls: Service = {
  claims: (request, { pathname }) => isForEnvd(request) && /^\/\w+\.\w+\//.test(pathname),
  errorForm: connectForm,
  routes: { ...PROCESS_ROUTES, ...FILESYSTEM_ROUTES, ...WATCHER_ROUTES },
};

/** Never wakes the sandbox. One that we lost is not running either. */
async function health(exchange: Exchange): Promise<void> {
  const { box } = await sandboxOf(exchange);
  if (box.status !== 'running') throw gone(`it is ${box.status}.`);
  exchange.response.writeHead(204).end();
}

export const envdPages: Service = {
  claims: (request, { pathname }) =>
    isForEnvd(request) || (pathname === '/files' && !sandboxAddressOf(request)),
  errorForm: plainForm,
  routes: {
    'GET /health': health,
    'GET /files': async (exchange) => download(exchange, await fileSession(exchange, 'read')),
    'POST /files': async (exchange) => upload(exchange, await fileSession(exchange, 'write')),
  },
};
