// E2B's control plane: the routes that take an API key.
import { HttpError, numberedForm } from '../errors.js';
import type { Service } from '../exchange.js';
import { TEMPLATE_ROUTES } from '../templates/routes.js';
import { callerOf } from './access.js';
import { NETWORK_ROUTES } from './network.js';
import { QUERY_ROUTES } from './queries.js';
import { SANDBOX_ROUTES } from './sandboxes.js';
import { SNAPSHOT_ROUTES } from './snapshots.js';

export const controlPlane: Service = {
  claims: () => true,
  errorForm: numberedForm,
  routes: {
    ...TEMPLATE_ROUTES,
    ...SANDBOX_ROUTES,
    ...QUERY_ROUTES,
    ...SNAPSHOT_ROUTES,
    ...NETWORK_ROUTES,

    async '*'(exchange) {
      await callerOf(exchange);
      const { request, url } = exchange;
      throw new HttpError(501, `Rollbox does not support ${request.method} ${url.pathname.slice(0, 200)}.`);
    },
  },
};
