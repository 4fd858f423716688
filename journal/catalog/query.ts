import type { CatalogQuery } from '../../actors/ports/catalog.js';
import { isLive } from '../../actors/protocol/info.js';

export type Label = readonly [name: string, value: string];

export interface Sql {
  readonly text: string;
  readonly values: readonly (string | number)[];
}

/**
 * Walks one index, in the order of the result, and checks the rest row by row. The index is that of the first of
 * `labels`, so put the rarest there. Callers' text goes only into `values`.
 */
export function listSql(query: CatalogQuery, labels: readonly Label[]): Sql {
  const { project, statuses, after, limit } = query;
  const [beyond, order] = query.newestFirst ? ['<', 'DESC'] : ['>', 'ASC'];
  const [first, ...others] = labels;
  const walked = first ? 'l' : 'j';
  const conditions = [`${walked}.project = ?`, 'j.status IS NOT NULL'];
  const values: (string | number)[] = [project];
  const where = (condition: string, ...more: readonly (string | number)[]): void => {
    conditions.push(condition);
    values.push(...more);
  };

  if (first) where('l.name = ? AND l.value = ?', ...first);
  for (const label of others) {
    where('EXISTS (SELECT 1 FROM labels o WHERE o.key = l.key AND o.name = ? AND o.value = ?)', ...label);
  }
  if (statuses) where('j.status IN (SELECT value FROM json_each(?))', JSON.stringify(statuses));
  if (after) where(`(${walked}.created_at, ${walked}.key) ${beyond} (?, ?)`, after.createdAtMs, after.key);

  // Live sandboxes are few among the finished: finding them by status and sorting them beats a walk.
  const index = statuses?.every(isLive) ? 'by_status' : 'by_creation';
  const tables = first
    ? 'labels l INDEXED BY by_label CROSS JOIN journals j ON j.key = l.key'
    : `journals j INDEXED BY ${index}`;
  return {
    text: `SELECT j.key, j.sandbox, j.finished_at FROM ${tables} WHERE ${conditions.join(' AND ')}
           ORDER BY ${walked}.created_at ${order}, ${walked}.key ${order} LIMIT ?`,
    values: [...values, limit],
  };
}
