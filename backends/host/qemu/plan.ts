// All that it takes to start one QEMU, and to start it again after it was saved.
import { z } from 'zod';
import { PRIORITIES } from '../../../actors/protocol/options.js';

/**
 * QEMU finds a 'read' or 'write' file at /vm/NAME. A 'base' is at /base/NAME, for a `memory-backend-file` with
 * `share=on`: the machine gets a copy-on-write view of it, and no saved state holds its content.
 */
const grant = z.object({
  name: z.string(),
  access: z.enum(['read', 'write', 'base']),
  /** Starts from the machine's folder, or from the root of `layer`. Null: the layer itself, as a block device. */
  path: z.string().nullable(),
  layer: z.string().optional(),
});
export type Grant = z.infer<typeof grant>;

export const machinePlan = z.object({
  accelerator: z.enum(['kvm', 'emulation']),
  /** The hardware, `-machine` and `-accel` included. Give disks `rerror=stop,werror=stop`. */
  args: z.array(z.string()),
  files: z.array(grant),
  /** Each is a chardev with that id, which `Machine.dial` connects to. */
  sockets: z.array(z.string()),
  /** The command that QEMU is started through, in the machine's folder. What it leaves behind ends with QEMU. */
  wrapper: z.array(z.string()).optional(),
  /** The network namespace with the tap device behind its network card. Empty: one that leads nowhere. */
  gate: z.string().optional(),
  /** The base that is the machine's RAM, if it has one. */
  memory: z.object({ name: z.string(), sizeBytes: z.number() }).nullable(),
  /** No file that QEMU writes grows past this. */
  fileBytesMax: z.number(),
  /** Of the machine's hardware. QEMU gets some more for itself. */
  cores: z.int(),
  memoryMb: z.int(),
  priority: z.enum(PRIORITIES),
});
export type MachinePlan = z.infer<typeof machinePlan>;

export const machineRecord = z.object({
  incarnation: z.int(),
  plan: machinePlan,
  /** What the workload did to end it. */
  crash: z.string().nullable(),
  /** Of its earlier processes. */
  pastCpuMs: z.number(),
});
export type MachineRecord = z.infer<typeof machineRecord>;

export const RECORD_FILE = 'machine.json';

/** Emulation keeps translated code in `translationMb`, which takes memory only as it fills. */
export function acceleratorArgs(accelerator: MachinePlan['accelerator'], translationMb = 64): string[] {
  if (accelerator === 'kvm') return ['-accel', 'kvm', '-cpu', 'host'];
  // Five-level paging and byte-wise string copies are slow to emulate.
  return ['-accel', `tcg,thread=multi,tb-size=${translationMb}`, '-cpu', 'max,la57=off,erms=off'];
}
