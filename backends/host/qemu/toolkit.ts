// What this machine has for running QEMU: the program, our two helpers to it, and a place for what set-up builds.
import { existsSync, linkSync, mkdirSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { chmod } from 'node:fs/promises';
import { randomUUID } from 'node:crypto';
import { delimiter, join, resolve } from 'node:path';
import { failure } from '../../../actors/protocol/errors.js';
import { type ProgramOptions, buildProgram, localPlace } from '../programs.js';
import { TOOL_PATH, isErrno, runTool } from '../tools.js';
import { machinesFolder } from './folders.js';

const QEMU = 'qemu-system-x86_64';
export const CACHE = 'machine-cache';

export interface Toolkit {
  readonly qemu: string;
  readonly version: string;
  /** The newest version of each, which later releases of QEMU can still load. */
  readonly machineTypes: { readonly pc: string; readonly q35: string };
  readonly keeper: string;
  readonly preload: string;
  /** On the home's file system, so that a machine can keep a file of it by a hard link. */
  readonly cache: string;
}

export interface ToolkitOptions extends ProgramOptions {
  readonly home: string;
}

/** Homes that share a local store share what was built, too. */
function cacheOf(store: string, home: string): string {
  const shared = resolve(localPlace(store, home), CACHE);
  const name = `link-${randomUUID()}`;
  for (const folder of [shared, machinesFolder(home)]) mkdirSync(folder, { recursive: true, mode: 0o700 });
  writeFileSync(join(shared, name), '');
  try {
    linkSync(join(shared, name), join(machinesFolder(home), name));
    return shared;
  } catch (error) {
    if (!isErrno(error, 'EXDEV')) throw error;
    mkdirSync(resolve(home, CACHE), { recursive: true, mode: 0o700 });
    return resolve(home, CACHE);
  } finally {
    for (const folder of [shared, machinesFolder(home)]) rmSync(join(folder, name), { force: true });
  }
}

async function compileLibrary(sources: string[], output: string): Promise<void> {
  await runTool('gcc', ['-O2', '-shared', '-fPIC', '-Wall', '-D_GNU_SOURCE', '-o', output, ...sources]);
  await chmod(output, 0o755);
}

export function findQemu(): string | null {
  const path = TOOL_PATH.split(delimiter)
    .map((folder) => join(folder, QEMU))
    .find(existsSync);
  return path ? realpathSync(path) : null;
}

export async function openToolkit(options: ToolkitOptions): Promise<Toolkit> {
  if (process.arch !== 'x64') throw failure('unsupported', 'Virtual machines need an x86-64 node.');
  const qemu = findQemu();
  if (!qemu?.startsWith('/usr/')) {
    throw failure(
      'unsupported',
      `Virtual machines need ${QEMU} below /usr, from the package qemu-system-x86.`,
    );
  }
  const [version, types, keeper, preload] = await Promise.all([
    runTool(qemu, ['-version']),
    runTool(qemu, ['-machine', 'help']),
    buildProgram(options, { name: 'keeper', owner: 'host/qemu' }),
    buildProgram(options, { name: 'preload', owner: 'host/qemu/preload', make: compileLibrary }),
  ]);
  const newest = (alias: string): string =>
    new RegExp(`^${alias} .*alias of ([\\w.-]+)`, 'm').exec(types)?.[1] ?? alias;
  return {
    ...{ qemu, keeper, preload, version: version.split('\n')[0]! },
    machineTypes: { pc: newest('pc'), q35: newest('q35') },
    cache: cacheOf(options.store, options.home),
  };
}
