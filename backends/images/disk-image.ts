// An image that is a whole disk. Its bottom layer holds the disk as one qcow2 file, and each layer above it the changes
// of a snapshot. One variable marks it and describes it, and so goes wherever an image's settings go.
import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';

export const DISK_FILE = 'disk.qcow2';
const VARIABLE = 'ROLLBOX_DISK';

const FIRMWARES = ['bios', 'uefi'] as const;
const BUSES = ['virtio', 'sata'] as const;
/** Of the disk as its machine sees it. */
export const DISK_BYTES_MAX = 2 ** 44;

const diskTraits = z.object({
  firmware: z.enum(FIRMWARES),
  bus: z.enum(BUSES),
  /** Its system starts the Rollbox guest. */
  guest: z.boolean(),
  sizeBytes: z.int().positive().max(DISK_BYTES_MAX),
});
export type DiskTraits = z.infer<typeof diskTraits>;

export const isDisk = ({ env }: Pick<ResolvedImage, 'env'>): boolean => VARIABLE in env;

export function diskSettings({ firmware, bus, guest, sizeBytes }: DiskTraits): Omit<ResolvedImage, 'layers'> {
  const env = {
    PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin',
    // From the commands' PID namespace, systemctl reaches systemd only that way.
    SYSTEMCTL_FORCE_BUS: '1',
    [VARIABLE]: JSON.stringify({ firmware, bus, guest, sizeBytes }),
  };
  return { env, user: 'root', workdir: '/' };
}

/** Null for an image of files. */
export function diskOf(image: ResolvedImage): DiskTraits | null {
  if (!isDisk(image)) return null;
  try {
    return diskTraits.parse(JSON.parse(image.env[VARIABLE]!));
  } catch {
    throw failure('invalid', `The image's ${VARIABLE} describes no disk. Import the disk again.`);
  }
}
