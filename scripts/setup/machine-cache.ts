// Builds what a node would for its first VM of each kind, so that no test's time limit pays for that.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { SILENT } from '../../actors/ports/world.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { openContainerBackend, removeEverything } from '../../backends/container/index.js';
import { type MachineSite, machineSite } from '../../backends/host/qemu/qemu-process.js';
import { shapeOf } from '../../backends/microvm/hardware.js';
import { MicrovmBackend } from '../../backends/microvm/index.js';
import { VmBackend } from '../../backends/vm/index.js';

type Say = (message: string) => void;

async function build(site: MachineSite, say: Say): Promise<void> {
  const [microvms, vms] = [new MicrovmBackend({ site }), new VmBackend({ site })];
  try {
    const { templates } = await microvms.works.get(say);
    await templates.of(shapeOf(DEFAULTS), say);
    await vms.systemDisk(say);
  } finally {
    await Promise.all([microvms.close(), vms.close()]);
  }
}

/** Needs the packages and the base image. Silent when all is there. */
export async function fillMachineCache(store: string, say: Say): Promise<void> {
  const options = { home: await mkdtemp(join(tmpdir(), 'rollbox-setup-')), store, logger: SILENT };
  try {
    const containers = await openContainerBackend(options);
    await build(machineSite(containers, SILENT), say).finally(() => containers.close());
  } finally {
    await removeEverything(options);
    await rm(options.home, { recursive: true });
  }
}
