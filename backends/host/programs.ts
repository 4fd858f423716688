// Compiles the C programs into a local store, or else the home. Each is named by a hash of its sources.
import { createHash } from 'node:crypto';
import { readFile, readdir, rm, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isShared } from '../images/store-fs.js';
import { publish } from './publish.js';
import { runTool, unlessMissing } from './tools.js';

/** C sources are not copied to dist/. */
export const BACKENDS = fileURLToPath(new URL('../../../backends', import.meta.url));
const FLAGS = ['-O2', '-static', '-Wall', '-Wextra', '-D_GNU_SOURCE'];

/** The paths of what was built. */
export interface Programs {
  readonly guest: string;
  readonly launcher: string;
  /** Not a program but the output of one: the system call filter, as BPF. */
  readonly seccomp: string;
}

type Make = (sources: string[], output: string) => Promise<unknown>;

export const compile: Make = (sources, output) => runTool('gcc', [...FLAGS, '-o', output, ...sources]);

const compileFilter: Make = async (sources, output) => {
  const compiler = `${output}.compiler`;
  try {
    await compile([...sources, '-lseccomp'], compiler);
    await runTool('sh', ['-c', '"$0" > "$1"', compiler, output]);
  } finally {
    await rm(compiler, { force: true });
  }
};

/** A shared mount may hang, may run no programs, and serves machines of several kinds. */
export function localPlace(store: string, home: string | undefined): string {
  try {
    if (!isShared(store)) return store;
  } catch {
    // It is a mount that is away.
  }
  if (home === undefined)
    throw new Error(`The store ${store} is a shared mount. Set this machine up with "rollbox up".`);
  return home;
}

export interface ProgramOptions {
  readonly store: string;
  /** Needed if the store is a shared mount. */
  readonly home?: string;
  /** Gets a line of text for each program that has to be built. */
  readonly onProgress?: (message: string) => void;
}

export interface Recipe {
  readonly name: string;
  /** The folder of backends/ whose program/ holds the sources. */
  readonly owner: string;
  /** Other files that those include, from backends/. */
  readonly includes?: readonly string[];
  /** Sources of other programs that are compiled with them, and their headers, from backends/. */
  readonly links?: readonly string[];
  readonly make?: Make;
}

/** Gives its path. Quick when it is built. Two callers at once may both compile; each sees only whole files. */
export async function buildProgram(
  { store, home, onProgress }: ProgramOptions,
  recipe: Recipe,
): Promise<string> {
  const { name, owner, includes = [], links = [], make = compile } = recipe;
  const folder = join(BACKENDS, owner, 'program');
  const files = (await readdir(folder)).filter((file) => /\.[ch]$/.test(file)).sort();
  const hash = createHash('sha256').update(JSON.stringify([process.arch, FLAGS, files]));
  for (const file of files) hash.update(await readFile(join(folder, file))).update('\0');
  for (const file of [...includes, ...links]) hash.update(await readFile(join(BACKENDS, file))).update('\0');
  const path = resolve(localPlace(store, home), 'programs', `${name}-${hash.digest('hex').slice(0, 16)}`);
  if (await unlessMissing(stat(path))) return path;
  onProgress?.(`Compiling the ${name} program`);
  const paths = [...files.map((file) => join(folder, file)), ...links.map((file) => join(BACKENDS, file))];
  const sources = paths.filter((file) => file.endsWith('.c'));
  await publish(path, (draft) => make(sources, draft));
  return path;
}

/** What every node needs. */
export async function buildPrograms(options: ProgramOptions): Promise<Programs> {
  const build = (name: string, owner: string, make: Make): Promise<string> =>
    buildProgram(options, { name, owner, make });
  const [guest, launcher, seccomp] = await Promise.all([
    build('guest', 'guest', compile),
    build('launcher', 'host', compile),
    build('seccomp', 'container', compileFilter),
  ]);
  return { guest, launcher, seccomp };
}
