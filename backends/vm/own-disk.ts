// A user's disk: the qcow2 files of its layers, and above them a local one that takes the machine's writes.
import { statSync } from 'node:fs';
import { chmod, mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { RollboxError, failure, messageOf } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { ResolvedImage, SandboxSpec } from '../../actors/protocol/options.js';
import { roomAt } from '../host/disk-watch.js';
import { MiB } from '../host/memory-use.js';
import { boundsOn } from '../host/packing.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Grant } from '../host/qemu/plan.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { FILE_TOO_LARGE } from '../host/qemu/stops.js';
import { runTool } from '../host/tools.js';
import { DISK_FILE, type DiskTraits } from '../images/disk-image.js';
import { packFolder } from '../images/pack.js';
import { addLayer } from '../images/store.js';
import { type Fittings, STOP_ON_ERROR } from './hardware.js';

const UEFI_FIRMWARE = '/usr/share/ovmf/OVMF.fd';

const CHANGES = 'changes.qcow2';
const SCRATCH = 'snapshot';

/** Format and backing file are always given, so nothing in a file can make QEMU open another. */
function qcow2Node(name: string, backing: string | null, settings: object): string[] {
  const file = { driver: 'file', filename: `/vm/${name}`, locking: 'off', ...settings };
  return ['-blockdev', JSON.stringify({ driver: 'qcow2', 'node-name': name, file, backing, ...settings })];
}

/** Any image can claim to be a disk, and a link in its place would be followed on the host. */
async function requireDiskFiles(site: MachineSite, digests: readonly string[]): Promise<void> {
  const { launcher, layers } = await site.workshop();
  const kinds = await layers.using(digests, (folders) =>
    launcher.run([['exec', 'find', ...folders, '-maxdepth', '1', '-name', DISK_FILE, '-printf', '%y']]),
  );
  if (digests.length > 0 && kinds.trim() === 'f'.repeat(digests.length)) return;
  throw failure(
    'invalid',
    'The image is marked as a disk, but has a layer that is none. Import the disk again.',
  );
}

export async function fitOwnDisk(
  site: MachineSite,
  folder: string,
  { image, diskMb }: SandboxSpec,
  { firmware, bus, guest, sizeBytes }: DiskTraits,
): Promise<Fittings> {
  await requireDiskFiles(site, image.layers);
  const create = ['qemu-img', 'create', '-q', '-f', 'qcow2', join(folder, CHANGES), String(sizeBytes)];
  await (await site.workshop()).launcher.run([['exec', 'env', ...create]]);
  const names = image.layers.map((_, index) => `layer${index}`);
  const device = bus === 'sata' ? 'ide-hd,bus=ide.0' : 'virtio-blk-pci';
  return {
    args: [
      ...(firmware === 'uefi' ? ['-bios', UEFI_FIRMWARE] : []),
      // Nearly every system has a driver for these.
      ...['-machine', 'usb=on', '-device', 'usb-tablet'],
      ...names.flatMap((name, index) => qcow2Node(name, names[index - 1] ?? null, { 'read-only': true })),
      // No sandbox outlives its host, so nothing need reach the host's disk in a hurry.
      ...qcow2Node(CHANGES, names.at(-1)!, { discard: 'unmap', cache: { 'no-flush': true } }),
      ...['-device', `${device},drive=${CHANGES},bootindex=0,${STOP_ON_ERROR}`],
    ],
    files: [
      { name: CHANGES, access: 'write', path: CHANGES },
      ...image.layers.map((layer, index): Grant => ({
        name: names[index]!,
        access: 'read',
        path: DISK_FILE,
        layer,
      })),
    ],
    fileBytesMax: diskMb ? diskMb * MiB : Number.MAX_SAFE_INTEGER,
    hasGuest: guest,
  };
}

/** A virtual disk has no way to say that it is full, so a machine that writes past `diskMb` is ended. */
export function overranDisk({ ending, record }: Machine): string | null {
  const { fileBytesMax } = record.plan;
  if (ending !== FILE_TOO_LARGE || fileBytesMax === Number.MAX_SAFE_INTEGER) return null;
  return `it wrote more to its disk than its diskMb of ${fileBytesMax / MiB}`;
}

function requireRoom(folder: string): void {
  const { totalMb, freeMb } = roomAt(folder);
  const bounds = boundsOn(totalMb * MiB);
  const sizeBytes = statSync(join(folder, CHANGES)).blocks * 512;
  if (sizeBytes > bounds.bytes) {
    throw failure(
      'cannot-snapshot',
      `The sandbox has changed more than ${bounds.bytes / 1024 ** 3} GiB of its disk. The sandbox itself works on.`,
    );
  }
  if (freeMb * MiB - 2 * sizeBytes < bounds.spareBytes)
    throw failure('overloaded', "This node's disk has no room to pack a snapshot. Free some, and try again.");
}

export const discardSnapshot = (folder: string): Promise<void> =>
  rm(join(folder, SCRATCH), { recursive: true, force: true });

/**
 * The image with the machine's changes as one more layer. The host copies the file and never looks into it.
 * `atRest` runs the copying at a time when the system's files are whole.
 */
export async function snapshotOwnDisk(
  machine: Machine,
  image: ResolvedImage,
  atRest: (copy: () => Promise<unknown>) => Promise<unknown>,
  signal?: AbortSignal,
): Promise<ResolvedImage> {
  if (image.layers.length >= LIMITS.layers)
    throw failure(
      'unsupported',
      `The disk has ${LIMITS.layers} layers, which leaves no room for a snapshot.`,
    );
  const { folder, site } = machine.berth;
  const [tree, layer] = [join(folder, SCRATCH, 'tree'), join(folder, SCRATCH, 'layer')];
  try {
    requireRoom(folder);
    await mkdir(tree, { recursive: true });
    const words = ['--reflink=auto', '--sparse=always', join(folder, CHANGES), join(tree, DISK_FILE)];
    await atRest(() => machine.whileStopped(() => runTool('cp', words)));
    await Promise.all([chmod(tree, 0o755), chmod(join(tree, DISK_FILE), 0o644)]);
    signal?.throwIfAborted();
    await packFolder(tree, layer);
    signal?.throwIfAborted();
    return { ...image, layers: [...image.layers, await addLayer(site.store, layer)] };
  } catch (error) {
    if (error instanceof RollboxError) throw error;
    throw failure('unavailable', `This node could not take the snapshot (${messageOf(error)}). Try again.`);
  } finally {
    await discardSnapshot(folder);
  }
}
