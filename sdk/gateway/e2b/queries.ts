// E2B's requests that only read: one sandbox, its metrics, and the list.
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import type { Labels } from '../../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../../actors/protocol/info.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { Replies, Request } from '../../../actors/protocol/operations.js';
import { Client } from '../../client/client.js';
import { HttpError } from '../errors.js';
import { sendJson, type Routes } from '../exchange.js';
import { callerOf } from './access.js';
import { LABELS } from './labels.js';
import { networkView } from './network.js';
import { enoughOf, pagingOf, sendPage, type Row } from './paging.js';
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

async function* scan(
  client: Client,
  query: Request<'list'>,
  signal: AbortSignal,
): AsyncGenerator<SandboxInfo> {
  for (let after: string | null = null; ;) {
    const { sandboxes, next }: Replies['list'] = await Client.listPage(client, { ...query, after }, signal);
    yield* sandboxes;
    if (next === null) return;
    after = next;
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
    const paging = pagingOf(exchange.url);
    const { newestFirst, after, limit } = paging;
    const request = {
      labels: { ...metadataIn(query), [LABELS.api]: 'e2b' },
      statuses: state.length > 0 ? [...new Set(state)] : [...STATES],
      ...(newestFirst && { newestFirst }),
      fromMs: after?.atMs ?? (newestFirst ? undefined : Math.max(0, startedAfter)),
      // The caller's last row comes again, and one more shows that there is a next page.
      limit: template ? LIMITS.pageRows : Math.min(limit + 2, LIMITS.pageRows),
    };
    async function* rows(): AsyncGenerator<Row> {
      for await (const info of scan(client, request, exchange.signal)) {
        if (info.createdAtMs < startedAfter) return;
        if (template && !`${templateOf(info)}:`.startsWith(`${template}:`)) continue;
        yield { atMs: info.createdAtMs, name: info.name, shown: listing(info) };
      }
    }
    sendPage(exchange.response, paging, await enoughOf(paging, rows()));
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
