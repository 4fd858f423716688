// Requests that only read.
import type { CatalogQuery } from '../ports/catalog.js';
import { encode } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import type { JournalEvent, SandboxEvent } from '../protocol/events.js';
import { isLive, type SandboxInfo } from '../protocol/info.js';
import { LIMITS } from '../protocol/limits.js';
import type { Replies } from '../protocol/operations.js';
import { decodeEntry } from '../runtime/entries.js';
import { fromStore, within } from '../runtime/patience.js';
import { notFound } from '../sandbox/endings.js';
import { LINGER_MS, type Handler } from './parts.js';

/** A page holds at least one item, and no further one that would take it past this size. */
const PAGE_BYTES = 512 * 1024;

/** Whoever held a token could act as that worker. */
const withoutToken = (event: SandboxEvent): SandboxEvent =>
  'token' in event ? { ...event, token: '' } : event;

const historyPage: Handler<'history'> = async ({ context, directory }, project, request) => {
  const copy = await directory.read(directory.keyOf(project, request.name));
  if (!copy.state) throw notFound(request.name);
  const attempt = copy.attempt(request.attempt);
  if (!attempt) {
    const latest = copy.state.info.attempt;
    throw failure(
      'not-found',
      `${JSON.stringify(request.name)} has no such attempt. Its latest is ${latest}.`,
    );
  }
  const { head } = copy;
  const entries: Replies['history']['entries'][number][] = [];
  let after = Math.max(request.after ?? 0, attempt.start - 1);
  let bytes = 0;
  const page = await fromStore(context.journal.read(copy.key, after, PAGE_BYTES));
  for (const stored of page) {
    const { atMs, events } = decodeEntry<JournalEvent>(stored);
    const type = events[0]?.type;
    const another = type === 'deleted' || (type === 'created' && stored.sequence !== attempt.start);
    if (another || stored.sequence > head)
      return { sandbox: attempt.info, entries, next: null, cursor: after };
    bytes += stored.data.length;
    if (entries.length > 0 && bytes > PAGE_BYTES) break;
    if (type !== 'voided') entries.push({ atMs, events: (events as SandboxEvent[]).map(withoutToken) });
    after = stored.sequence;
  }
  return {
    sandbox: attempt.info,
    entries,
    next: page.length > 0 && after < head ? after : null,
    cursor: after,
  };
};

export const history: Handler<'history'> = async (parts, project, request, holder) => {
  const page = await historyPage(parts, project, request, holder);
  if (page.next !== null) return page;
  const outages = await parts.outages.during(page.sandbox);
  return { ...page, outages, hasCalls: await parts.links.exist(project, request.name) };
};

function parseCursor(cursor: string | null | undefined): CatalogQuery['after'] {
  if (cursor == null) return null;
  const [, time, key] = /^(\d{1,16}) (\S+)$/.exec(cursor) ?? [];
  if (!key) throw failure('invalid', '"after" must be the "next" of an earlier page.');
  return { createdAtMs: Number(time), key };
}

export const list: Handler<'list'> = async ({ context, indexer }, project, request) => {
  const { catalog, clock, journal, settings } = context;
  const newestFirst = request.newestFirst ?? false;
  // Every key sorts between these two.
  const from = request.fromMs == null ? null : { createdAtMs: request.fromMs, key: newestFirst ? '~' : '' };
  const after = parseCursor(request.after) ?? from;
  const shards = Array.from({ length: journal.shardCount }, (_, shard) => indexer.catchUp(shard));
  if (!(await within(clock, LINGER_MS, Promise.all(shards)))) {
    throw failure('unavailable', 'The index is catching up with the journal.', {
      details: { retryAfterMs: 0 },
    });
  }
  const limit = request.limit ?? LIMITS.pageRows;
  const rows = catalog.list({
    project,
    labels: request.labels ?? {},
    statuses: request.statuses ?? null,
    after,
    newestFirst,
    limit,
  });

  const sandboxes: SandboxInfo[] = [];
  let next: string | null = null;
  let bytes = 0;
  for (const row of rows) {
    const sandbox = row.sandbox as SandboxInfo;
    bytes += encode(sandbox).length;
    if (next !== null && bytes > PAGE_BYTES) return { sandboxes, next };
    next = `${sandbox.createdAtMs} ${row.key}`;
    // One this old may have ended and been purged since this node last looked.
    const doubtful = isLive(sandbox.status) && sandbox.createdAtMs < clock.nowMs() - settings.retentionMs;
    if (!doubtful || (await fromStore(journal.last(row.key)))) sandboxes.push(sandbox);
    else if (catalog.get(row.key)?.sandbox?.id === sandbox.id) catalog.remove(row.key);
  }
  return { sandboxes, next: rows.length < limit ? null : next };
};

export const status: Handler<'status'> = async ({ context, supervisor, peers }) => {
  const nodes = [{ ...supervisor.report(), silentMs: 0 }, ...peers.infos()];
  return {
    node: context.node,
    nodes: nodes.sort((a, b) => (a.node < b.node ? -1 : 1)),
    storeUsed: context.gauge.used,
  };
};
