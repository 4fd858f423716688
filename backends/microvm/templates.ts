// Machines that have booted and wait for a sandbox, one for each shape. A template is a folder of the cache with the
// machine's memory and its state.
import { createHash, randomUUID } from 'node:crypto';
import { existsSync, linkSync, readFileSync, statSync, utimesSync } from 'node:fs';
import { chmod, mkdir, readdir, rename, rm, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { INIT_SOCKETS, InitClient } from '../guest/machine/init-client.js';
import { makeInitramfs } from '../guest/machine/initramfs.js';
import { MiB } from '../host/memory-use.js';
import type { Say } from '../host/qemu/first-use.js';
import type { Machine } from '../host/qemu/machine.js';
import type { MachinePlan } from '../host/qemu/plan.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { Runner } from '../host/qemu/runner.js';
import { runTool, withLock } from '../host/tools.js';
import {
  DISK_BYTES_MAX,
  EMPTY_SLOT,
  SLOT_MB,
  type Hardware,
  type Shape,
  hardwareArgs,
  kernelWords,
  modulesOf,
} from './hardware.js';
import type { Kit } from './kit.js';

const BOOT_MS_MAX = 600_000;
const UNUSED_MS_MAX = 7 * 24 * 3_600_000;

export const TEMPLATE_FILES = ['memory', 'state', EMPTY_SLOT.name];

export interface Template {
  readonly folder: string;
  readonly hardware: Hardware;
}

function templateArgs(hardware: Hardware): string[] {
  const disk = `driver=null-co,size=${DISK_BYTES_MAX},read-zeroes=on`;
  return hardwareArgs(hardware, { memory: '/vm/memory', slots: 0, layers: [], disk });
}

export function hardwareOf({ toolkit, accelerator }: Kit, shape: Shape): Hardware {
  return { ...shape, accelerator, machineType: toolkit.machineTypes.pc };
}

/** Of all that a saved machine depends on. The programs' names are hashes of their sources. */
export function nameOf({ toolkit, kernel, programs }: Kit, hardware: Hardware): string {
  const processor = readFileSync('/proc/cpuinfo', 'utf8')
    .match(/^(model name|flags).*/gm)
    ?.slice(0, 2);
  const sources = Object.values(programs).map((path) => path.split('/').at(-1));
  const parts = [
    toolkit.version,
    kernel.release,
    sources,
    processor,
    modulesOf(hardware),
    kernelWords(0),
    templateArgs(hardware),
  ];
  const hash = createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 16);
  return `${hardware.cores}x${hardware.memoryMb}-${hash}`;
}

export async function makeHoles(path: string, sizeMb: number): Promise<void> {
  await writeFile(path, '');
  await truncate(path, sizeMb * MiB);
  await chmod(path, 0o644);
}

/** Boots a kernel until its init answers. The machine's memory is a file in its folder. */
export async function bootCold(
  kit: Kit,
  runner: Runner,
  id: string,
  hardware: Hardware,
): Promise<{ machine: Machine; bootMs: number }> {
  const folder = runner.makeFolder(id);
  const isEmulated = hardware.accelerator === 'emulation';
  const tscKhz = isEmulated ? Number(await runTool(kit.toolkit.keeper, ['tsc-khz'])) : null;
  linkSync(kit.kernel.image, join(folder, 'kernel'));
  await writeFile(
    join(folder, 'initramfs'),
    await makeInitramfs(kit.kernel, kit.programs, modulesOf(hardware)),
  );
  await chmod(join(folder, 'initramfs'), 0o644);
  await makeHoles(join(folder, 'memory'), hardware.memoryMb);
  await makeHoles(join(folder, EMPTY_SLOT.name), SLOT_MB);
  const plan: MachinePlan = {
    ...{ accelerator: hardware.accelerator, cores: hardware.cores, memoryMb: hardware.memoryMb },
    args: [
      ...templateArgs(hardware),
      '-kernel',
      '/vm/kernel',
      '-initrd',
      '/vm/initramfs',
      '-append',
      kernelWords(tscKhz).join(' '),
    ],
    files: [
      { name: 'memory', access: 'write', path: 'memory' },
      { name: 'kernel', access: 'read', path: 'kernel' },
      { name: 'initramfs', access: 'read', path: 'initramfs' },
      EMPTY_SLOT,
    ],
    ...{ sockets: INIT_SOCKETS, memory: null, priority: 'latency-sensitive' },
    fileBytesMax: Number.MAX_SAFE_INTEGER,
    ...(hardware.hasCard && { gate: '' }),
  };
  const startMs = performance.now();
  const machine = await runner.start(id, 1, plan);
  const init = new InitClient(machine);
  const timer = setTimeout(() => init.close(), BOOT_MS_MAX);
  try {
    await init.untilListening();
    const bootMs = performance.now() - startMs;
    await init.reseed();
    if (hardware.hasCard) await init.ask('network');
    return { machine, bootMs };
  } catch (error) {
    await machine.settled();
    throw new Error(`the kernel did not boot: ${machine.ending ?? 'it took too long'}`, { cause: error });
  } finally {
    clearTimeout(timer);
    init.close();
  }
}

export class Templates {
  readonly #runner: Runner;
  readonly #folder: string;
  readonly #known = new Map<string, Template>();
  readonly #building = new Map<string, Promise<void>>();

  constructor(
    site: MachineSite,
    private readonly kit: Kit,
  ) {
    this.#runner = new Runner(site, 'template', async () => kit.toolkit);
    this.#folder = join(kit.toolkit.cache, 'templates');
  }

  /** Boots one if there is none of that shape. Of several processes at once, one does and the others wait. */
  async of(shape: Shape, say: Say): Promise<Template> {
    const key = JSON.stringify(shape);
    if (!this.#known.has(key)) {
      const hardware = hardwareOf(this.kit, shape);
      this.#known.set(key, { hardware, folder: join(this.#folder, nameOf(this.kit, hardware)) });
    }
    const template = this.#known.get(key)!;
    if (!existsSync(template.folder)) {
      say(`Booting the template for microVMs with ${shape.cores} core(s) and up to ${shape.memoryMb} MiB`);
      if (!this.#building.has(key)) {
        const built = withLock(`${this.#folder}.lock`, () => this.#build(template));
        this.#building.set(
          key,
          built.finally(() => this.#building.delete(key)),
        );
      }
      await this.#building.get(key);
    }
    utimesSync(template.folder, new Date(), new Date());
    return template;
  }

  /** Those that a daemon was killed in the middle of. Comes before `of`. */
  async endEarlierBoots(): Promise<void> {
    for (const id of await this.#runner.list()) await this.#runner.destroy(id);
  }

  close(): Promise<void> {
    return this.#runner.close();
  }

  async #build({ folder, hardware }: Template): Promise<void> {
    if (existsSync(folder)) return;
    await this.#sweep();
    const [id, draft] = [randomUUID().slice(0, 8), `${folder}.draft`];
    await mkdir(draft, { recursive: true });
    try {
      const { machine } = await bootCold(this.kit, this.#runner, id, hardware);
      await machine.whileStopped(async () => {
        await machine.saveState(join(draft, 'state'));
        // A copy leaves out the pages of zeros, and belongs to root.
        await runTool('cp', ['--sparse=always', join(machine.berth.folder, 'memory'), draft]);
      });
    } finally {
      await this.#runner.destroy(id);
    }
    await makeHoles(join(draft, EMPTY_SLOT.name), SLOT_MB);
    await chmod(join(draft, 'memory'), 0o444);
    await runTool('sync', [join(draft, 'memory'), draft]);
    await rename(draft, folder);
  }

  /** Takes what interrupted builds left, and templates that are out of use. Their machines have links of their own. */
  async #sweep(): Promise<void> {
    await mkdir(this.#folder, { recursive: true });
    for (const name of await readdir(this.#folder)) {
      const path = join(this.#folder, name);
      const isStale = name.endsWith('.draft') || Date.now() - statSync(path).mtimeMs > UNUSED_MS_MAX;
      if (isStale) await rm(path, { recursive: true });
    }
  }
}
