// Says how this node runs virtual machines. It installs and downloads nothing.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf } from '../../actors/protocol/errors.js';
import type { Finding } from '../container/index.js';
import { localPlace } from '../host/programs.js';
import { findAccelerator, knownAccelerator } from '../host/qemu/accelerator.js';
import { CACHE, findQemu } from '../host/qemu/toolkit.js';

const NAME = 'virtual machines';
const USES = { kvm: 'KVM', emulation: 'software emulation, which is several times slower' };

export async function diagnoseMachines({ home, store }: { home: string; store: string }): Promise<Finding> {
  const found = (detail: string): Finding => ({ name: NAME, ok: true, detail });
  if (process.arch !== 'x64') return found('none: they need an x86-64 node');
  const caches = [localPlace(store, home), home].map((place) => resolve(place, CACHE));
  const cache = caches.find((folder) => existsSync(join(folder, 'kernel')));
  const qemu = findQemu();
  const verdict = await (
    cache && qemu
      ? findAccelerator({ qemu, cache }, join(cache, 'kernel/vmlinux'), () => {})
      : knownAccelerator(caches[0]!)
  ).catch(messageOf);
  if (typeof verdict === 'string') return { name: NAME, ok: false, detail: verdict };
  if (!verdict) return found('not set up yet; the first one does that, and tries whether KVM works');
  return found(`${USES[verdict.accelerator]} (${verdict.why})`);
}
