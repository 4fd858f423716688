// The machine that a microVM is. A saved state loads only into the same hardware, so all of it follows from a shape.
import { availableParallelism, totalmem } from 'node:os';
import type { Accelerator, SandboxSpec } from '../../actors/protocol/options.js';
import { INIT_DEVICES } from '../guest/machine/init-client.js';
import { MiB } from '../host/memory-use.js';
import { type Grant, acceleratorArgs } from '../host/qemu/plan.js';
import { CONSOLE } from '../host/qemu/stops.js';
import { CARD_ARGS } from '../network/addresses.js';

/** For layers that are shared by DAX. The machine's kernel spends a sixty-fourth of their size on describing them. */
export const SLOTS = 4;
export const SLOT_MB = 2048;
/** A file that is all holes. */
export const EMPTY_SLOT: Grant = { name: 'empty', access: 'base', path: 'empty' };

const MEMORY_MB_MIN = 2048;
/** The kernel, its tables and the guest, which are outside `memoryMb`. */
const KERNEL_MB = 384;
const KERNEL_SHARE = 1 / 32;
const CORES_MAX = 128;
/** What the template takes its disk to hold. A file system knows its own size. */
export const DISK_BYTES_MAX = 2 ** 45;

const MODULES = [
  ...['virtio_pci', 'virtio_console', 'virtio_blk', 'virtio_scsi', 'sd_mod', 'virtio_balloon'],
  ...['nd_pmem', 'virtio_pmem', 'erofs', 'overlay', 'ext4'],
];

export const modulesOf = ({ hasCard }: Shape): string[] => (hasCard ? [...MODULES, 'virtio_net'] : MODULES);

export interface Shape {
  readonly cores: number;
  readonly memoryMb: number;
  readonly keepsFreePages?: true;
  readonly hasCard?: true;
}

const powerOfTwo = (least: number): number => 2 ** Math.ceil(Math.log2(Math.max(1, least)));

/** The limits are set inside the machine, so few shapes serve all. None is much larger than the host. */
export function shapeOf(
  { cpus, memoryMb, network }: Pick<SandboxSpec, 'cpus' | 'memoryMb' | 'network'>,
  host = { cores: availableParallelism(), memoryMb: totalmem() / MiB },
): Shape {
  const neededMb = Math.min(memoryMb, host.memoryMb) * (1 + KERNEL_SHARE) + KERNEL_MB;
  return {
    cores: Math.min(powerOfTwo(cpus), host.cores, CORES_MAX),
    memoryMb: Math.max(MEMORY_MB_MIN, powerOfTwo(neededMb)),
    ...(network && { hasCard: true }),
  };
}

export interface Hardware extends Shape {
  readonly accelerator: Accelerator;
  readonly machineType: string;
}

export interface Attachments {
  /** Where QEMU finds the RAM's file. */
  readonly memory: string;
  /** How many slots have a file, at /base/slot0 and up. */
  readonly slots: number;
  /** The names of the layers that are disks, at /vm/NAME, in the order of their SCSI targets. */
  readonly layers: readonly string[];
  /** Options of the writable disk's `-drive`. */
  readonly disk: string;
}

const STOP = 'rerror=stop,werror=stop';

function slotArgs(index: number, isFilled: boolean): string[] {
  const file = isFilled ? `slot${index}` : EMPTY_SLOT.name;
  return [
    ...['-object', `memory-backend-file,id=slot${index},mem-path=/base/${file},size=${SLOT_MB}M,share=on`],
    ...['-device', `virtio-pmem-pci,memdev=slot${index}`],
  ];
}

export function layerArgs(name: string, target: number): string[] {
  const file = `file.driver=host_device,file.filename=/vm/${name},file.locking=off`;
  return [
    ...['-drive', `if=none,id=${name},format=raw,readonly=on,${file},${STOP}`],
    ...['-device', `scsi-hd,drive=${name},scsi-id=${target},lun=0`],
  ];
}

export function hardwareArgs(hardware: Hardware, { memory, slots, layers, disk }: Attachments): string[] {
  const { accelerator, machineType, cores, memoryMb } = hardware;
  const absent = 'usb=off,vmport=off,smm=off,graphics=off,i8042=off,mem-merge=off,dump-guest-core=off';
  return [
    ...acceleratorArgs(accelerator),
    ...['-machine', `${machineType},memory-backend=memory,${absent}`, '-smp', String(cores)],
    ...['-m', `${memoryMb}M,maxmem=${memoryMb + SLOTS * SLOT_MB}M`, '-action', 'reboot=shutdown'],
    ...['-object', `memory-backend-file,id=memory,mem-path=${memory},size=${memoryMb}M,share=on`],
    ...['-chardev', `ringbuf,id=${CONSOLE},size=64K`, '-serial', `chardev:${CONSOLE}`],
    ...INIT_DEVICES,
    ...['-device', `virtio-balloon-pci,free-page-reporting=${hardware.keepsFreePages ? 'off' : 'on'}`],
    ...[
      '-drive',
      `if=none,id=disk,${disk},discard=unmap,${STOP}`,
      '-device',
      'virtio-blk-pci,drive=disk,num-queues=1',
    ],
    ...['-device', 'virtio-scsi-pci,num_queues=1,hotplug=off'],
    ...Array.from({ length: SLOTS }, (_, index) => slotArgs(index, index < slots)).flat(),
    ...(hardware.hasCard ? CARD_ARGS : []),
    ...layers.flatMap(layerArgs),
  ];
}

/** `tscKhz` is given under emulation, where a busy host would spoil the kernel's own measuring of its clock. */
export function kernelWords(tscKhz: number | null): string[] {
  return [
    ...['console=ttyS0', 'loglevel=1', 'panic=-1', 'reboot=t', 'oops=panic', 'nowatchdog', 'no_timer_check'],
    ...['rcupdate.rcu_cpu_stall_suppress=1', 'transparent_hugepage=never', 'init_on_alloc=0', 'audit=0'],
    ...['scsi_mod.scan=manual', 'cryptomgr.notests', 'apparmor=0', 'psi=0'],
    ...(tscKhz === null ? [] : [`tsc_early_khz=${tscKhz}`, 'tsc=reliable', 'mitigations=off']),
  ];
}
