// A microVM backend with no daemon, for comparisons that a node has no setting for.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { SILENT } from '../../../actors/ports/world.js';
import { openContainerBackend, removeEverything } from '../../../backends/container/index.js';
import { counter } from '../../../backends/host/hierarchies.js';
import { machineSite, pidOf } from '../../../backends/host/qemu/qemu-process.js';
import { MicrovmBackend, type MicrovmOptions } from '../../../backends/microvm/index.js';
import { say } from '../../cli/print.js';
import type { TemporaryNode } from '../../node/temporary-node.js';

export async function withBackend<T>(
  node: TemporaryNode,
  options: Omit<MicrovmOptions, 'site'>,
  work: (backend: MicrovmBackend) => Promise<T>,
): Promise<T> {
  await node.clear();
  const place = { home: join(node.folder, 'bare'), store: node.store, logger: SILENT };
  try {
    const containers = await node.hold(
      () => openContainerBackend(place),
      (opened) => opened.close().then(() => removeEverything(place)),
    );
    const backend = await node.hold(
      async () => new MicrovmBackend({ site: machineSite(containers, SILENT), ...options }),
      (opened) => opened.close(),
    );
    await backend.works.get(say);
    return await work(backend);
  } finally {
    await node.release();
  }
}

/** Of all the backend's machines. A page that several map counts once. */
export async function proportionalMb({ runner }: MicrovmBackend): Promise<number> {
  const sizesKiB = (await runner.list()).map((id) =>
    counter(readFileSync(`/proc/${pidOf(runner.folderOf(id))}/smaps_rollup`, 'utf8'), 'Pss'),
  );
  return sizesKiB.reduce((sum, sizeKiB) => sum + sizeKiB, 0) / 1024;
}
