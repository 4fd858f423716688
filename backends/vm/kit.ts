// What the first full VM on a node has to get: QEMU, our programs, and a verdict on KVM.
import type { Accelerator } from '../../actors/protocol/options.js';
import { ensureKernel } from '../guest/machine/kernel.js';
import { buildProgram } from '../host/programs.js';
import { findAccelerator, knownAccelerator } from '../host/qemu/accelerator.js';
import type { Say } from '../host/qemu/first-use.js';
import { type Toolkit, openToolkit } from '../host/qemu/toolkit.js';

export interface Kit {
  readonly toolkit: Toolkit;
  readonly recorder: string;
  readonly accelerator: Accelerator;
}

/** Quick and silent when all is there. */
export async function openKit(
  { home, store }: { home: string; store: string },
  onProgress: Say,
): Promise<Kit> {
  const options = { home, store, onProgress };
  const toolkit = await openToolkit(options);
  const recorder = await buildProgram(options, { name: 'recorder', owner: 'vm/recorder' });
  // Only the probe needs a kernel.
  const { accelerator } =
    (await knownAccelerator(toolkit.cache)) ??
    (await findAccelerator(toolkit, (await ensureKernel(toolkit.cache, onProgress)).image, onProgress));
  return { toolkit, recorder, accelerator };
}
