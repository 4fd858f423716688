// Containers with a node's own mounts, cgroups, configuration and PID 1, but no daemon, journal or handshake.
import { join } from 'node:path';
import { SILENT } from '../../../actors/ports/world.js';
import type { SandboxSpec } from '../../../actors/protocol/options.js';
import { sandboxFolder } from '../../../backends/container/folders.js';
import { openContainerBackend, removeEverything } from '../../../backends/container/index.js';
import { launchInstructions } from '../../../backends/container/launch.js';
import { shortageFile } from '../../../backends/container/shortage-watch.js';
import { SandboxCgroups } from '../../../backends/host/sandbox-cgroups.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { sustained, type Rate } from '../samples.js';

/** They stay until `node.release()`. */
export async function bareCrun(
  node: TemporaryNode,
  spec: SandboxSpec,
  count: number,
  atOnce: number,
): Promise<Rate> {
  const home = join(node.folder, 'bare');
  const options = { home, store: node.store, logger: SILENT };
  const backend = await node.hold(
    () => openContainerBackend(options),
    (opened) => opened.close().finally(() => removeEverything(options)),
  );
  const { launcher, layers, host } = await backend.workshop();
  return layers.using(spec.image.layers, (mounted) =>
    sustained(count, atOnce, (index) => {
      const id = `bare-${index}`;
      return launcher.run(
        launchInstructions({
          placement: { incarnation: 1, spec },
          folder: sandboxFolder(home, id),
          cgroups: new SandboxCgroups(backend.site.tree, id, spec.priority),
          ...{ layers: mounted, snapshots: 0, host, shortageFile: shortageFile(home) },
        }),
      );
    }),
  );
}
