// E2B's requests that only read: one sandbox, its metrics, and the list.
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import type { Labels } from '../../../actors/protocol/fields.js';
import { HttpError } from '../errors.js';
import { sendJson, type Routes } from '../exchange.js';
import { callerOf } from './access.js';
import { LABELS } from './labels.js';
import { networkView } from './network.js';
import { sendPage } from './paging.js';
import { connection, listing, liveSandbox, templateOf } from './views.js';

const MiB = 2 ** 20;
/** The use of CPU is the difference of two readings this far apart. */
const CPU_SAMPLE_MS = 200;
/** Clients round to whole seconds, and "until now" is a little in the past by the time it arrives. */
const CLOCK_SLACK_S = 5;

const STATES = ['running', 'paused'] as const;
const filters = z.object({
  state: z.array(z.enum(STATES)),
  template: z.string().optional(),
  startedAfter: z.iso.datetime({ offset: true, local: true }).transform(Date.parse).optional(),
});
const span = z.object({ start: z.coerce.number().default(0), end: z.coerce.number().default(Infinity) });

/** Clients escape each key and value, then the pairs, and then the whole as a query's value. */
function metadataIn(query: URLSearchParams): Labels {
  const pairs = [...new URLSearchParams(query.get('metadata') ?? '')];
  try {
    return Object.fromEntries(pairs.map((pair) => pair.map(decodeURIComponent))) as Labels;
  } catch {
    throw new HttpError(400, '"metadata" has a malformed percent escape.');
  }
}

export const QUERY_ROUTES: Routes = {
  async 'GET /v2/sandboxes'(exchange) {
    const { client } = await callerOf(exchange);
    const query = exchange.url.searchParams;
    const given = {
      ...Object.fromEntries(query),
      state: query.getAll('state').flatMap((each) => each.split(',')),
    };
    const { state, template, startedAfter = 0 } = check(filters, given, 'query');
    const found = await client.list({
      labels: { ...metadataIn(query), [LABELS.api]: 'e2b' },
      statuses: state.length > 0 ? [...new Set(state)] : STATES,
      signal: exchange.signal,
    });
    const rows = found
      .filter((info) => info.createdAtMs >= startedAfter)
      .filter((info) => !template || `${templateOf(info)}:`.startsWith(`${template}:`))
      .map((info) => ({ atMs: info.createdAtMs, name: info.name, shown: listing(info) }));
    sendPage(exchange, rows);
  },

  async 'GET /sandboxes/:id'(exchange) {
    const { token, info } = await liveSandbox(exchange);
    sendJson(exchange.response, 200, {
      ...connection(exchange, token, info, templateOf(info)),
      ...listing(info),
      ...networkView(info.network),
      lifecycle: {
        onTimeout: info.deadline?.action === 'pause' ? 'pause' : 'kill',
        autoResume: LABELS.autoResume in info.labels,
      },
    });
  },

  /** No series is kept, so the only sample is that of now. */
  async 'GET /sandboxes/:id/metrics'(exchange) {
    const { client, info } = await liveSandbox(exchange);
    const { signal, response, url } = exchange;
    const { start, end } = check(span, Object.fromEntries(url.searchParams), 'query');
    const nowS = Date.now() / 1000;
    if (start > nowS + CLOCK_SLACK_S || end < nowS - CLOCK_SLACK_S) return sendJson(response, 200, []);
    const box = await client.attach(info.name, { signal });
    const before = await box.measure({ signal });
    await sleep(CPU_SAMPLE_MS, null, { signal });
    const now = await box.measure({ signal, disk: true });
    const cores = Math.max(0, now.cpuMs - before.cpuMs) / Math.max(1, now.atMs - before.atMs);
    const bytes = (megabytes: number | null): number => Math.round((megabytes ?? 0) * MiB);
    sendJson(response, 200, [
      {
        timestamp: new Date(now.atMs),
        timestampUnix: Math.floor(now.atMs / 1000),
        cpuCount: Math.ceil(info.cpus),
        cpuUsedPct: Math.min(100, (100 * cores) / Math.ceil(info.cpus)),
        memUsed: bytes(now.memoryMb + now.swapMb),
        memTotal: bytes(info.memoryMb),
        memCache: bytes(now.cacheMb),
        diskUsed: bytes(now.diskMb),
        diskTotal: bytes(now.diskTotalMb),
      },
    ]);
  },
};
