// What the first microVM on a node has to get: QEMU, a kernel, our programs, and a verdict on KVM.
import type { Accelerator } from '../../actors/protocol/options.js';
import { buildInit } from '../guest/machine/initramfs.js';
import { type Kernel, ensureKernel } from '../guest/machine/kernel.js';
import { buildPrograms } from '../host/programs.js';
import { findAccelerator } from '../host/qemu/accelerator.js';
import type { Say } from '../host/qemu/first-use.js';
import { type Toolkit, openToolkit } from '../host/qemu/toolkit.js';

export interface Kit {
  readonly toolkit: Toolkit;
  readonly kernel: Kernel;
  readonly programs: { readonly init: string; readonly guest: string };
  readonly accelerator: Accelerator;
}

/** Quick and silent when all is there. */
export async function openKit(
  { home, store }: { home: string; store: string },
  onProgress: Say,
): Promise<Kit> {
  const options = { home, store, onProgress };
  const toolkit = await openToolkit(options);
  const [kernel, init, { guest }] = await Promise.all([
    ensureKernel(toolkit.cache, onProgress),
    buildInit(options),
    buildPrograms(options),
  ]);
  const { accelerator } = await findAccelerator(toolkit, kernel.image, onProgress);
  return { toolkit, kernel, programs: { init, guest }, accelerator };
}
