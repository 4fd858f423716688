// A layer with the host's own gcc, g++, node and numpy: just the files that the tests' programs need.
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { holdingLayers } from '../../backends/images/holds.js';
import { addLayer, hasLayers, readImage, saveImage } from '../../backends/images/store.js';

export const TOOLCHAIN = 'test-toolchain-1';

const NUMPY = '/usr/lib/python3/dist-packages/numpy';
/** Debian's node keeps some of its own modules here. */
const NODE_PARTS = ['acorn', 'acorn-walk', 'cjs-module-lexer', 'minimatch', 'undici'].map(
  (name) => `/usr/share/nodejs/${name}`,
);
const SAMPLES = [
  [
    'gcc',
    'cc1',
    'sample.c',
    '#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <sys/shm.h>',
  ],
  ['g++', 'cc1plus', 'sample.cpp', '#include <cstdio>\n#include <stdexcept>'],
] as const;

const printed = (program: string, ...args: string[]): string =>
  execFileSync(program, args, { encoding: 'utf8' });
const pathsIn = (text: string): string[] => text.match(/(?<=^|\s)\/[^\s:()]+/gm) ?? [];

function compilerFiles(scratch: string): { programs: string[]; others: string[] } {
  const [programs, others] = [['/usr/bin/as', '/usr/bin/ld'], [] as string[]];
  for (const [driver, compiler, file, includes] of SAMPLES) {
    const source = join(scratch, file);
    writeFileSync(source, `${includes}\nint main(void) { return 0; }\n`);
    programs.push(`/usr/bin/${driver}`);
    for (const part of [compiler, 'collect2', 'lto-wrapper', 'liblto_plugin.so']) {
      programs.push(printed(driver, `-print-prog-name=${part}`).trim());
    }
    others.push(...pathsIn(printed(driver, '-O2', '-M', source)));
    others.push(...pathsIn(printed(driver, '-o', join(scratch, 'sample'), source, '-lm', '-Wl,--trace')));
  }
  programs.push(printed('gcc', '-print-file-name=liblto_plugin.so').trim());
  const isReal = (path: string): boolean =>
    path.startsWith('/') && !path.startsWith(scratch) && existsSync(path);
  return { programs: programs.filter(isReal), others: others.filter(isReal) };
}

/** Builds it once for each store, in the empty folder `scratch`. */
export async function ensureToolchain(store: string, scratch: string): Promise<void> {
  const known = await readImage(store, TOOLCHAIN);
  if (known && (await hasLayers(store, known.layers))) return;
  const tree = join(scratch, 'tree');
  mkdirSync(tree, { recursive: true });
  // In the image, /lib and its like are links, which a folder of this layer would hide.
  const copy = (from: string, to = resolve(from).replace(/^\/(?=lib|bin)/, '/usr/')): void =>
    cpSync(realpathSync(from), join(tree, to), {
      ...{ recursive: true, dereference: true, preserveTimestamps: true },
      filter: (path) => !/\/(tests|include)$/.test(path),
    });
  const { programs, others } = compilerFiles(scratch);
  const extensions = readdirSync(NUMPY, { recursive: true, encoding: 'utf8' }).filter((file) =>
    file.endsWith('.so'),
  );
  const linked = [...programs, process.execPath, ...extensions.map((file) => join(NUMPY, file))];
  const libraries = spawnSync('ldd', linked, { encoding: 'utf8' }).stdout.match(/(?<==> )\/\S+/g) ?? [];
  for (const path of new Set([...programs, ...others, ...libraries, NUMPY, ...NODE_PARTS.filter(existsSync)]))
    copy(path);
  copy(process.execPath, '/usr/local/bin/node');
  // A Node outside the system's folders, such as conda-forge's, looks for its libraries in ../lib.
  for (const path of libraries.filter((each) => !/^\/(usr\/)?lib/.test(each)))
    copy(path, `/usr/local/lib/${basename(path)}`);
  const file = join(scratch, 'toolchain.erofs');
  printed('mkfs.erofs', '--quiet', file, tree);
  await holdingLayers(store, async () =>
    saveImage(store, {
      name: TOOLCHAIN,
      layers: [await addLayer(store, file)],
      env: {},
      user: '',
      workdir: '/',
    }),
  );
}
