// The first file system of a microVM: the init, the guest and the kernel's modules, as a "newc" cpio archive.
import { readFile } from 'node:fs/promises';
import { type ProgramOptions, buildProgram } from '../../host/programs.js';
import { type Kernel, readModules } from './kernel.js';

const FOLDER = 0o040755;
const PROGRAM = 0o100755;

/** program/packing.c runs the host's packer, all but the part that writes the layer. */
export const PACKER = [
  'erofs.h',
  'launcher.h',
  'pack.h',
  'pack.c',
  'pack_attributes.c',
  'pack_bounds.c',
  'pack_folders.c',
].map((file) => `host/program/${file}`);

export function buildInit(options: ProgramOptions): Promise<string> {
  return buildProgram(options, { name: 'init', owner: 'guest/machine', links: PACKER });
}

function entry(name: string, mode: number, data: Buffer = Buffer.alloc(0)): Buffer[] {
  const fields = [0, mode, 0, 0, 1, 0, data.length, 0, 0, 0, 0, name.length + 1, 0];
  const head = Buffer.from(
    `070701${fields.map((field) => field.toString(16).padStart(8, '0')).join('')}${name}\0`,
  );
  return [head, data].flatMap((part) => [part, Buffer.alloc(-part.length & 3)]);
}

export async function makeInitramfs(
  kernel: Kernel,
  programs: { readonly init: string; readonly guest: string },
  modules: readonly string[],
): Promise<Buffer> {
  const ordered = [...(await readModules(kernel, modules))];
  return Buffer.concat([
    ...entry('init', PROGRAM, await readFile(programs.init)),
    ...entry('guest', PROGRAM, await readFile(programs.guest)),
    ...entry('modules', FOLDER),
    ...ordered.flatMap(([name, data], at) =>
      entry(`modules/${String(at).padStart(3, '0')}-${name}`, PROGRAM, data),
    ),
    ...entry('TRAILER!!!', 0),
  ]);
}
