// Questions to the search index. They all go to one node, so that only one has to build it.
import type { ArchiveOperation } from '../../actors/ports/archive.js';
import { check } from '../../actors/protocol/check.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Request } from '../../actors/protocol/operations.js';
import {
  jobQuery,
  rolloutQuery,
  stepQuery,
  type IndexProgress,
  type Page,
} from '../../actors/protocol/rollouts.js';
import { abandonable } from './abort.js';
import { checkFunction, takeSignal } from './arguments.js';
import type { Link, Route } from './link.js';
import { Poll, WAIT_FIRST_MS } from './poll.js';
import type { WaitOptions } from './types.js';

const QUERIES = { rollouts: rolloutQuery, jobs: jobQuery, search: stepQuery };
/** A node that has not been heard for this long is not worth waiting for. */
const SILENT_MS = 10_000;

export interface IndexOptions extends WaitOptions {
  /** Called about once a second while the index is being built, or is far behind the journal. */
  readonly onProgress?: ((progress: IndexProgress) => void) | null;
}

type Paging = { readonly after?: string | null; readonly limit?: number | null };

/** Joins pages that were cut short by time or size, so that only the last has fewer rows than the limit. */
export async function fullPage<Row>(
  { after, limit }: Paging,
  read: (paging: Paging) => Promise<Page<Row>>,
): Promise<Page<Row>> {
  const rowsMax = limit ?? LIMITS.pageRows;
  const rows: Row[] = [];
  let next = after ?? null;
  do {
    const page = await read({ after: next, limit: rowsMax - rows.length });
    rows.push(...page.rows);
    next = page.next;
  } while (next !== null && rows.length < rowsMax);
  return { rows, next };
}

export class ArchiveCalls {
  #route: Route | null = null;

  constructor(private readonly link: Link) {}

  async page<Row>(operation: ArchiveOperation, options: IndexOptions | undefined): Promise<Page<Row>> {
    const [signal, { onProgress, ...rest }] = takeSignal(options, operation);
    if (onProgress != null) checkFunction(onProgress, 'onProgress');
    const query = check(QUERIES[operation], rest, `options of ${operation}`);
    const poll = new Poll(this.link, WAIT_FIRST_MS, WAIT_FIRST_MS);
    let asOfMs: number | null = null;
    const read = async (paging: Paging): Promise<Page<Row>> => {
      const route = (this.#route ??= await this.#choose(signal));
      for (; ; await poll.again()) {
        const request = { ...query, ...paging, asOfMs } as Request<ArchiveOperation>;
        const reply = await this.link.ask(operation, request, { route, signal });
        route.target = reply.node;
        asOfMs = reply.asOfMs;
        if (reply.status === 'done') return reply.page as Page<Row>;
        onProgress?.({ done: reply.done, total: reply.total });
      }
    };
    return abandonable(fullPage(query, read), signal);
  }

  /** Every client makes the same choice. */
  async #choose(signal: AbortSignal | null): Promise<Route> {
    const { node, nodes } = await this.link.ask('status', {}, { signal });
    return { target: nodes.find(({ silentMs }) => silentMs < SILENT_MS)?.node ?? node };
  }
}
