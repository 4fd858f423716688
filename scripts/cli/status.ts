// `rollbox status`.
import { RollboxError } from '../../actors/protocol/errors.js';
import type { NodeInfo } from '../../actors/protocol/info.js';
import { homeFolder } from '../../sdk/home.js';
import { localNode } from '../node/local-node.js';
import { withCluster } from './connection.js';
import { print, printJson, table } from './print.js';
import { showDuration } from './values.js';

function nodesTable(nodes: readonly NodeInfo[]): string {
  const gib = (megabytes: number): string => (megabytes / 1024).toFixed(1);
  return table(
    ['NODE', 'STATE', 'SANDBOXES', 'STARTING', 'FREE MEMORY', 'FREE DISK', 'CORES', 'LOAD', 'LAST HEARD'],
    nodes.map((node) => [
      node.node,
      node.state,
      `${node.sandboxes}/${node.sandboxesMax}`,
      node.starting,
      `${gib(node.memoryAvailableMb)}/${gib(node.memoryTotalMb)} GiB`,
      node.diskTotalMb ? `${gib(node.diskFreeMb ?? 0)}/${gib(node.diskTotalMb)} GiB` : '-',
      node.cpus,
      node.load.toFixed(2),
      `${showDuration(node.silentMs)} ago`,
    ]),
  );
}

export async function status(options: { json?: boolean }): Promise<void> {
  const home = homeFolder();
  const local = localNode(home);
  const url = process.env.ROLLBOX_URL || local?.url || null;
  const here = { pid: local?.pid ?? null, url, http: local?.http ?? null, node: local?.node ?? null, home };
  if (local && !options.json) print(`Local node  ${local.node} (process ${local.pid}, ${local.http}/health)`);

  const { nodes, storeUsed } = await withCluster((client) => client.status()).catch((error: unknown) => {
    if (options.json && error instanceof RollboxError)
      printJson({ ...here, nodes: [], storeUsed: null, error });
    throw error;
  });
  const sorted = nodes.toSorted((a, b) => a.node.localeCompare(b.node, 'en', { numeric: true }));
  if (options.json) return printJson({ ...here, nodes: sorted, storeUsed, error: null });
  print(`Journal     ${url} (${(100 * storeUsed).toFixed(1)}% full)\n\n${nodesTable(sorted)}`);
}
