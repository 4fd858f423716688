// Starts a microVM from an image of memory. Anybody can make an image that claims to be one, so it gives QEMU no
// argument and the host no path, and the hardware follows from the sandbox's own limits.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Placement } from '../../../actors/ports/backend.js';
import { failure } from '../../../actors/protocol/errors.js';
import type { SandboxSpec } from '../../../actors/protocol/options.js';
import { geometryOf } from '../../container/disk.js';
import { InitClient } from '../../guest/machine/init-client.js';
import { MiB } from '../../host/memory-use.js';
import type { Machine } from '../../host/qemu/machine.js';
import type { Grant } from '../../host/qemu/plan.js';
import type { MachineSite } from '../../host/qemu/qemu-process.js';
import type { Runner } from '../../host/qemu/runner.js';
import type { MemoryImage } from '../../images/memory-image.js';
import { DISK, UNLIMITED_DISK_MB, diskAt } from '../disk.js';
import { EMPTY_SLOT, type Hardware, SLOTS, SLOT_MB, shapeOf } from '../hardware.js';
import type { Kit } from '../kit.js';
import { diskGrant, planOf } from '../start.js';
import { hardwareOf, makeHoles, nameOf } from '../templates.js';
import type { UnpackedLayers } from '../unpacked-layers.js';
import { PARTS, SLOT_FILE, buildRuns, limitsOf, uuidOfCopy } from './parts.js';

const STATE_BYTES_MAX = 64 * MiB;

export interface Restorer {
  readonly runner: Runner;
  readonly kit: Kit;
  readonly unpacked: UnpackedLayers;
}

/** The limits are set inside the machine, and its disk has the size that it was made with. */
function requireSameLimits(memory: MemoryImage, spec: SandboxSpec): void {
  const [saved, asked] = [memory.limits, limitsOf(spec)];
  const other = (Object.keys(saved) as (keyof typeof saved)[]).filter((name) => saved[name] !== asked[name]);
  if (other.length === 0) return;
  const differences = other.map((name) => `${name} ${saved[name]}, not ${asked[name]}`).join('; ');
  throw failure(
    'invalid',
    `The image is a microVM's memory, and needs that machine's limits: ${differences}.`,
  );
}

function hardwareFor(kit: Kit, memory: MemoryImage, spec: SandboxSpec): Hardware {
  const hardware = hardwareOf(kit, shapeOf(spec));
  const own = nameOf(kit, hardware);
  if (own === memory.template) return hardware;
  throw failure(
    'start-failed',
    `Its memory was saved on another kind of machine (${JSON.stringify(memory.template)}; this node makes ` +
      `"${own}"). A fork of memory needs nodes with the same QEMU, kernel, processor, accelerator and release of ` +
      "Rollbox. Make them alike, or use carry: 'files'.",
  );
}

/** A link in the place of a part would be followed on the host. */
async function requireWhole(
  site: MachineSite,
  memory: MemoryImage,
  spec: SandboxSpec,
  hardware: Hardware,
): Promise<void> {
  const { launcher, layers } = await site.workshop();
  const isWhole = await layers.using([memory.stateLayer, ...memory.slotLayers], async ([state, ...slots]) => {
    const sizes = {
      [PARTS.memory]: `${hardware.memoryMb * MiB}c`,
      [PARTS.state]: `-${STATE_BYTES_MAX}c`,
      [PARTS.disk]: '+0c',
    };
    const parts = [
      ...Object.entries(sizes).map(([name, size]) => ({ folder: state!, name, size })),
      ...slots.map((folder) => ({ folder, name: SLOT_FILE, size: `${SLOT_MB * MiB}c` })),
    ];
    const found = parts.map(({ folder, name, size }) =>
      launcher.run([
        ['exec', 'find', folder, '-maxdepth', '1', '-name', name, '-size', size, '-printf', '%y'],
      ]),
    );
    return (await Promise.all(found)).every((kind) => kind === 'f');
  });
  const diskFits = memory.diskBytes <= geometryOf(spec.diskMb ?? UNLIMITED_DISK_MB).sizeBytes;
  const slotsFit =
    memory.slots.length <= SLOTS &&
    memory.slots.every(({ position }) => position < memory.files.layers.length);
  if (isWhole && diskFits && slotsFit) return;
  throw failure('invalid', "The image is marked as a microVM's memory, but does not hold one. Fork again.");
}

/** Where this node has the very same copy of a layer, the machine shares its pages with all the others. */
function slotsOf(memory: MemoryImage, unpacked: UnpackedLayers, folder: string): Grant[] {
  return memory.slots.map(({ position, uuid }, index) => {
    const name = `slot${index}`;
    const link = join(folder, name);
    if (unpacked.link(memory.files.layers[position]!, link) && uuidOfCopy(link) === uuid)
      return { name, access: 'base', path: name };
    rmSync(link, { force: true });
    return { name, access: 'base', path: SLOT_FILE, layer: memory.slotLayers[index]! };
  });
}

/** The machine runs, with new randomness. Its workload is frozen, and its guest has the parent's steps. */
export async function restoreMemory(
  { runner, kit, unpacked }: Restorer,
  { id, incarnation, spec, gate }: Placement,
  memory: MemoryImage,
): Promise<{ machine: Machine; init: InitClient }> {
  const { site } = runner;
  requireSameLimits(memory, spec);
  const hardware = hardwareFor(kit, memory, spec);
  await requireWhole(site, memory, spec, hardware);
  const folder = runner.makeFolder(id);
  const path = join(folder, DISK);
  await makeHoles(join(folder, EMPTY_SLOT.name), SLOT_MB);
  await makeHoles(path, memory.diskBytes / MiB);
  const [runs, { launcher, layers }] = await Promise.all([buildRuns(site), site.workshop()]);
  const slots = slotsOf(memory, unpacked, folder);
  const disks = memory.files.layers
    .filter((_, at) => !memory.slots.some(({ position }) => position === at))
    .map(diskGrant);
  const ram: Grant = { name: 'memory', access: 'base', path: PARTS.memory, layer: memory.stateLayer };
  const plan = planOf({ hardware }, { spec, gate }, { slots, disks }, diskAt(path, memory.diskBytes));
  const files = plan.files.map((file) => (file.name === ram.name ? ram : file));
  const machine = await layers.using([memory.stateLayer], async ([parts]) => {
    await launcher.run([['exec', runs, 'apply', join(parts!, PARTS.disk), path]]);
    return runner.start(id, incarnation, { ...plan, files }, { state: join(parts!, PARTS.state) });
  });
  const init = new InitClient(machine);
  try {
    await init.reseed();
    return { machine, init };
  } catch (error) {
    init.close();
    await machine.settled();
    throw machine.ending === null ? error : new Error(machine.ending);
  }
}
