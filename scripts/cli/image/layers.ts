// `rollbox image prefetch` and `gc`.
import { withWorker } from '../connection.js';
import { counted, print, printJson, table } from '../print.js';
import { showSize } from '../values.js';

export async function prefetch(names: string[], flags: { node?: string[]; json?: boolean }): Promise<void> {
  const nodes = await withWorker((client) => client.images.prefetch(names, { nodes: flags.node }));
  if (flags.json) return printJson(nodes);
  print(
    table(
      ['NODE', 'READ'],
      nodes.map(({ node, readBytes }) => [node, showSize(readBytes)]),
    ),
  );
}

export async function collect(flags: { dryRun?: boolean; forget?: string[]; json?: boolean }): Promise<void> {
  const { dryRun, forget } = flags;
  const report = await withWorker((client) => client.images.gc({ dryRun, forget }));
  if (flags.json) return printJson(report);
  print(
    `${dryRun ? 'Would remove' : 'Removed'} ${counted(report.layers, 'layer')} (${showSize(report.freedBytes)}), ` +
      `${counted(report.records, 'unnamed image')} and ${counted(report.leftovers, 'leftover')}.`,
  );
  const held =
    report.heldLayers > 0 ? `, ${report.heldLayers} of them only for recent or unfinished work` : '';
  print(
    `${dryRun ? 'Would keep' : 'Kept'} ${counted(report.keptLayers, 'layer')} (${showSize(report.keptBytes)})${held}.`,
  );
}
