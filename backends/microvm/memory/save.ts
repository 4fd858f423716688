// Saves a running microVM into the store, as an image from which others go on.
import { chmod, mkdir, readFile, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { failure } from '../../../actors/protocol/errors.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { ResolvedImage } from '../../../actors/protocol/options.js';
import { inTurn, snapshotError } from '../../container/snapshot.js';
import type { MachineGuest } from '../../guest/machine/machine-guest.js';
import { unlessOver } from '../../guest/machine/snapshot.js';
import { roomAt } from '../../host/disk-watch.js';
import { MiB } from '../../host/memory-use.js';
import { type Pack, boundsOn, packInstruction, wasPacked } from '../../host/packing.js';
import { publish } from '../../host/publish.js';
import type { Machine } from '../../host/qemu/machine.js';
import { readRecord } from '../../host/records.js';
import { unlessMissing } from '../../host/tools.js';
import { type MemoryImage, imageOf, machineOrigin, memoryOf } from '../../images/memory-image.js';
import { addLayer, hasLayer } from '../../images/store.js';
import { DISK } from '../disk.js';
import { ORIGIN_FILE, PARTS, SLOT_FILE, buildRuns, uuidOfCopy } from './parts.js';

const SCRATCH = 'snapshot';
/** At the most there are the parts, the layer, and the store's copy of that. */
const COPIES = 3;
/** Each keeps a core and the disk busy. */
const saving = pLimit(4);

type Lasting = Omit<MemoryImage, 'stateLayer' | 'inheritance'>;

/** Removes what a snapshot of either kind has left in the machine's folder. That also ends one that is under way. */
export const discardSnapshot = (folder: string): Promise<void> =>
  rm(join(folder, SCRATCH), { recursive: true, force: true });

async function runProgram({ berth }: Machine, program: string, ...words: string[]): Promise<void> {
  await (await berth.site.workshop()).launcher.run([['exec', program, ...words]]);
}

/** Adds a layer of the files that `fill` puts in a folder. The packer keeps holes, and compresses nothing. */
async function layerOf({ berth }: Machine, fill: (folder: string) => Promise<void>): Promise<string> {
  const [upper, file] = [join(berth.folder, SCRATCH, 'files'), join(berth.folder, SCRATCH, 'layer')];
  await mkdir(upper, { mode: 0o755 });
  await fill(upper);
  await utimes(upper, 0, 0);
  await writeFile(file, '');
  const bounds = boundsOn(roomAt(file).totalMb * MiB);
  const pack: Pack = { upper, earlier: null, merge: false, stack: [], file, bounds };
  wasPacked(await (await berth.site.workshop()).launcher.run([packInstruction(pack)]), pack);
  await rm(upper, { recursive: true });
  return addLayer(berth.site.store, file);
}

/** The machine's kernel knows the copy block by block, and another node's copy differs. Each is stored once. */
async function slotLayer(machine: Machine, copy: string): Promise<string> {
  const { site, toolkit } = machine.berth;
  const note = join(toolkit.cache, 'stored-copies', uuidOfCopy(copy));
  const known = await unlessMissing(readFile(note, 'utf8'));
  if (known && (await hasLayer(site.store, known))) return known;
  const digest = await layerOf(machine, async (folder) => {
    await runProgram(machine, 'cp', '--sparse=always', copy, join(folder, SLOT_FILE));
    await chmod(join(folder, SLOT_FILE), 0o444);
    await utimes(join(folder, SLOT_FILE), 0, 0);
  });
  await publish(note, (draft) => writeFile(draft, digest));
  return digest;
}

/** For a machine that began as a template. */
async function lastingOf(machine: Machine, files: ResolvedImage): Promise<Lasting> {
  const { folder } = machine.berth;
  const origin = await readRecord(join(folder, ORIGIN_FILE), machineOrigin);
  if (!origin) throw failure('unsupported', "An earlier release started this microVM. Use carry: 'files'.");
  const asDisks = new Set(machine.record.plan.files.map(({ layer }) => layer));
  const positions = files.layers.flatMap((digest, position) => (asDisks.has(digest) ? [] : [position]));
  const layersMax = LIMITS.layers - positions.length - 1;
  if (files.layers.length > layersMax) {
    throw failure(
      'unsupported',
      `The image has ${files.layers.length} layers, and a fork of memory leaves room for ${layersMax}. Use carry: 'files'.`,
    );
  }
  const copies = positions.map((position, index) => ({ position, path: join(folder, `slot${index}`) }));
  const slotLayers: string[] = [];
  for (const { path } of copies) slotLayers.push(await slotLayer(machine, path));
  const slots = copies.map(({ position, path }) => ({ position, uuid: uuidOfCopy(path) }));
  return { ...origin, diskBytes: (await stat(join(folder, DISK))).size, slots, files, slotLayers };
}

async function requireRoom({ berth }: Machine): Promise<void> {
  const { cgroups, folder } = berth;
  const use = cgroups.use();
  const sizeMb =
    (use ? use.memoryMb + use.swapMb : 0) + ((await stat(join(folder, DISK))).blocks * 512) / MiB;
  const { freeMb, totalMb } = roomAt(folder);
  if (freeMb - COPIES * sizeMb > boundsOn(totalMb * MiB).spareBytes / MiB) return;
  throw failure('overloaded', "This node's disk has no room to save the machine. Free some, and try again.");
}

/** Writes the RAM as one file, which children map and so share: the machine's base, with `pages` laid over it. */
async function mergeMemory(machine: Machine, runs: string, pages: string, file: string): Promise<void> {
  const { site, folder } = machine.berth;
  const { plan } = machine.record;
  const { layer, path } = plan.files.find(({ name }) => name === plan.memory!.name)!;
  const { layers } = await site.workshop();
  await layers.using(layer ? [layer] : [], ([root = folder]) =>
    runProgram(machine, 'cp', '--sparse=always', join(root, path!), file),
  );
  await runProgram(machine, runs, 'apply', pages, file);
  await rm(pages);
  await chmod(file, 0o444);
}

async function save(guest: MachineGuest, image: ResolvedImage, signal?: AbortSignal): Promise<ResolvedImage> {
  const { machine } = guest;
  const { site, folder } = machine.berth;
  await discardSnapshot(folder);
  await mkdir(join(folder, SCRATCH), 0o700);
  const runs = await buildRuns(site);
  const lasting = memoryOf(image) ?? (await lastingOf(machine, image));
  await requireRoom(machine);
  let inheritance = guest.client.inheritance();
  const stateLayer = await layerOf(machine, async (parts) => {
    const pages = join(folder, SCRATCH, 'pages');
    signal?.throwIfAborted();
    try {
      // Children begin frozen, so none runs before it has its own randomness and the right time.
      await guest.freeze();
      inheritance = guest.client.inheritance();
      await machine.whileStopped(async () => {
        await machine.saveState(join(parts, PARTS.state));
        await machine.savePages(pages);
        await runProgram(machine, runs, 'gather', join(folder, DISK), join(parts, PARTS.disk));
      });
    } finally {
      await guest.thaw();
    }
    signal?.throwIfAborted();
    await mergeMemory(machine, runs, pages, join(parts, PARTS.memory));
  });
  return imageOf({ ...lasting, inheritance, stateLayer });
}

/** As `Backend.snapshot` with `carry: 'memory'`. */
export async function snapshotMemory(
  guest: MachineGuest,
  image: ResolvedImage,
  signal?: AbortSignal,
): Promise<ResolvedImage> {
  const { folder } = guest.machine.berth;
  // A failure to remove the files is met again below.
  const giveUp = (): void => void discardSnapshot(folder).catch(() => {});
  signal?.addEventListener('abort', giveUp);
  try {
    return await unlessOver(
      guest.machine,
      inTurn(saving, signal, () => save(guest, image, signal)),
    );
  } catch (error) {
    throw snapshotError(error);
  } finally {
    signal?.removeEventListener('abort', giveUp);
    await discardSnapshot(folder);
  }
}
