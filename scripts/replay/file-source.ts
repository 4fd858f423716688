import { setImmediate as nextTurn } from 'node:timers/promises';
import { check } from '../../actors/protocol/check.js';
import { jobQuery, rolloutQuery, stepQuery, type Page } from '../../actors/protocol/rollouts.js';
import { ExportReader } from '../../journal/archive/export-reader.js';
import { fullPage } from '../../sdk/client/archive.js';
import type { Source } from './source.js';

/** Other work gets a turn between the parts of a long search. */
function filled<Query extends object, Row>(
  query: Query,
  read: (query: Query) => Page<Row>,
): Promise<Page<Row>> {
  return fullPage(query, (paging) => nextTurn().then(() => read({ ...query, ...paging })));
}

export async function fileSource(path: string): Promise<Source> {
  const file = await ExportReader.open(path);
  return {
    origin: path,
    client: null,
    rollouts: async (query) =>
      filled(check(rolloutQuery, query, 'options of rollouts'), (part) => file.rollouts(part)),
    jobs: async (query) => filled(check(jobQuery, query, 'options of jobs'), (part) => file.jobs(part)),
    search: async (query) =>
      filled(check(stepQuery, query, 'options of search'), (part) => file.search(part)),
    trajectory: async (name, options) => file.trajectory(name, options),
    async *bytes({ name, id }, payload) {
      yield* payload instanceof Uint8Array ? [payload] : file.chunks(name, id, payload);
    },
    close: async () => file.close(),
  };
}
