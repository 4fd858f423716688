// What every full VM has: a q35 board with VGA, a keyboard and a serial port.
import { writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import type { Placement } from '../../actors/ports/backend.js';
import { INIT_DEVICES, INIT_SOCKETS } from '../guest/machine/init-client.js';
import type { Launcher } from '../host/launcher.js';
import { type Grant, type MachinePlan, acceleratorArgs } from '../host/qemu/plan.js';
import { CARD_ARGS } from '../network/addresses.js';
import { PICTURE } from './devices.js';
import type { Kit } from './kit.js';
import { SERIAL_ARGS, SERIAL_FILES, makeSerialPort, recorderWords } from './serial-port.js';

/** With a guest, `memoryMb` is for commands, as on the other backends. This is for the kernel and the system. */
const SYSTEM_MB = 384;
const KERNEL_SHARE = 1 / 32;
const CORES_MAX = 128;
const TRANSLATION_MB = 128;

export const STOP_ON_ERROR = 'rerror=stop,werror=stop';

/** What differs with the kind of disk. */
export interface Fittings {
  readonly args: readonly string[];
  readonly files: readonly Grant[];
  readonly fileBytesMax: number;
  readonly hasGuest: boolean;
}

export const hasGuest = (plan: MachinePlan): boolean => plan.sockets.length > 0;

export async function makeDeviceFiles(launcher: Launcher, folder: string): Promise<void> {
  writeFileSync(join(folder, PICTURE.path), '', { mode: 0o600 });
  await makeSerialPort(launcher, folder);
}

export function planOf(
  { toolkit, recorder, accelerator }: Kit,
  { spec, gate }: Pick<Placement, 'spec' | 'gate'>,
  fittings: Fittings,
): MachinePlan {
  const { args, files, fileBytesMax, hasGuest } = fittings;
  const cores = Math.min(Math.ceil(spec.cpus), availableParallelism(), CORES_MAX);
  const memoryMb = hasGuest ? Math.ceil(spec.memoryMb * (1 + KERNEL_SHARE)) + SYSTEM_MB : spec.memoryMb;
  return {
    ...{ accelerator, cores, memoryMb, fileBytesMax, memory: null, priority: spec.priority, gate },
    args: [
      ...acceleratorArgs(accelerator, TRANSLATION_MB),
      ...['-machine', `${toolkit.machineTypes.q35},vmport=off,smm=off,mem-merge=off,dump-guest-core=off`],
      ...['-smp', String(cores), '-m', `${memoryMb}M`, '-boot', 'strict=on'],
      // Nothing outside would wake a system that has gone to sleep.
      ...['-global', 'ICH9-LPC.disable_s3=1', '-global', 'ICH9-LPC.disable_s4=1'],
      ...['-device', 'VGA', '-device', 'pvpanic', '-device', 'virtio-balloon-pci,free-page-reporting=on'],
      ...SERIAL_ARGS,
      // A guest does not outlive a reboot, and with it would go its record of which steps have run.
      ...(hasGuest ? [...INIT_DEVICES, '-action', 'reboot=shutdown'] : []),
      ...args,
      ...(gate === undefined ? [] : CARD_ARGS),
    ],
    files: [PICTURE, ...SERIAL_FILES, ...files],
    sockets: hasGuest ? INIT_SOCKETS : [],
    wrapper: recorderWords(recorder),
  };
}
