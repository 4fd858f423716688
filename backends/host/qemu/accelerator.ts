// Finds out whether KVM works. Under some hypervisors /dev/kvm opens and makes a machine, which then hangs.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { readRecord, writeRecord } from '../records.js';
import { withLock } from '../tools.js';
import { acceleratorArgs } from './plan.js';
import type { Toolkit } from './toolkit.js';

/** Under KVM the boot takes a fraction of a second. */
const PROBE_MS = 8000;

const verdict = z.object({ accelerator: z.enum(['kvm', 'emulation']), why: z.string() });
export type AcceleratorVerdict = z.infer<typeof verdict>;

/** With no root file system, a kernel that has started panics and resets the machine, which ends QEMU. */
function probe(qemu: string, kernel: string): Promise<AcceleratorVerdict> {
  const args = [
    ...acceleratorArgs('kvm'),
    ...['-nodefaults', '-no-user-config', '-display', 'none', '-no-reboot', '-serial', 'stdio', '-m', '256'],
    ...['-kernel', kernel, '-append', 'console=ttyS0 quiet panic=-1 reboot=t'],
  ];
  return new Promise((resolve) => {
    execFile(qemu, args, { timeout: PROBE_MS, killSignal: 'SIGKILL' }, (error, console, complaint) => {
      if (console.includes('Unable to mount root'))
        return resolve({ accelerator: 'kvm', why: 'it boots a kernel' });
      const what = error?.killed ? `in ${PROBE_MS / 1000} s` : `(${complaint.trim().split('\n').at(-1)})`;
      resolve({ accelerator: 'emulation', why: `KVM did not boot a kernel ${what}` });
    });
  });
}

function chosenAccelerator(): AcceleratorVerdict | null {
  const chosen = process.env.ROLLBOX_ACCELERATOR || 'auto';
  if (chosen === 'auto') return null;
  if (chosen === 'kvm' || chosen === 'emulation')
    return { accelerator: chosen, why: 'ROLLBOX_ACCELERATOR says so' };
  throw new Error(`ROLLBOX_ACCELERATOR is "${chosen}", and must be auto, kvm or emulation`);
}

/** What the operator has chosen, or a probe has found since the host booted, if there was one. */
export async function knownAccelerator(cache: string): Promise<AcceleratorVerdict | null> {
  const chosen = chosenAccelerator();
  if (chosen) return chosen;
  if (!existsSync('/dev/kvm')) return { accelerator: 'emulation', why: 'there is no /dev/kvm' };
  return readRecord(join(cache, 'accelerator.json'), verdict);
}

export async function findAccelerator(
  { qemu, cache }: Pick<Toolkit, 'qemu' | 'cache'>,
  kernel: string,
  onProgress: (message: string) => void,
): Promise<AcceleratorVerdict> {
  const probeOnce = async (): Promise<AcceleratorVerdict> => {
    onProgress('Trying whether KVM works');
    const found = await probe(qemu, kernel);
    writeRecord(join(cache, 'accelerator.json'), found);
    return found;
  };
  return (
    (await knownAccelerator(cache)) ??
    withLock(join(cache, 'accelerator.lock'), async () => (await knownAccelerator(cache)) ?? probeOnce())
  );
}
