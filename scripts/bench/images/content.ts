// What images and workspaces hold: copies of the base image's files, so sizes and compressibility are real ones.
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { mkdir, readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';

/** A package ends with the file that takes it past this. */
const PACKAGE_BYTES = 2 ** 20;

export interface File {
  readonly path: string;
  readonly sizeBytes: number;
}

/** A number that depends on nothing but `seed`, so every run has the same content and reads the same files. */
function drawn(seed: string): number {
  return createHash('sha256').update(seed).digest().readUInt32BE();
}

export function sizeOf(files: readonly File[]): number {
  return files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
}

/** The regular files below `folder`, by path. */
export async function filesUnder(folder: string): Promise<File[]> {
  const files: File[] = [];
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) files.push(...(await filesUnder(path)));
    else if (entry.isFile()) files.push({ path, sizeBytes: (await stat(path)).size });
  }
  return files.sort((a, b) => (a.path < b.path ? -1 : 1));
}

/** Cuts the files into runs of neighbours. */
export function packagesOf(files: readonly File[]): File[][] {
  const packages: File[][] = [];
  let filledBytes = Infinity;
  for (const file of files) {
    if (filledBytes >= PACKAGE_BYTES) {
      packages.push([]);
      filledBytes = 0;
    }
    packages.at(-1)?.push(file);
    filledBytes += file.sizeBytes;
  }
  return packages;
}

/**
 * Writes packages drawn from `corpus` to `root`/`folder` until they hold `sizeBytes`, and gives them with paths
 * as a sandbox sees them. Each file ends with its own path, so no two are the same.
 */
export async function writePackages(
  corpus: readonly File[][],
  { root, folder, sizeBytes }: { root: string; folder: string; sizeBytes: number },
  signal: AbortSignal,
): Promise<File[][]> {
  const packages: File[][] = [];
  for (let writtenBytes = 0; writtenBytes < sizeBytes;) {
    signal.throwIfAborted();
    const place = join(folder, `package-${packages.length}`);
    await mkdir(join(root, place), { recursive: true });
    const files: File[] = [];
    for (const source of corpus[drawn(place) % corpus.length] ?? []) {
      if (writtenBytes >= sizeBytes) break;
      // The number keeps the files in the order that they have in the base.
      const number = String(files.length).padStart(4, '0');
      const path = join(place, `${number}-${basename(source.path).replace(/[^\w.-]/g, '_')}`);
      // Most files are so small that a trip to the thread pool would cost more than the copy.
      writeFileSync(join(root, path), Buffer.concat([readFileSync(source.path), Buffer.from(path)]));
      files.push({ path, sizeBytes: source.sizeBytes + path.length });
      writtenBytes += source.sizeBytes + path.length;
    }
    packages.push(files);
  }
  return packages;
}

/** Goes through the packages in an order drawn from `seed`, and takes of each what still fits in `sizeBytes`. */
export function chooseFiles(packages: readonly File[][], sizeBytes: number, seed: string): File[] {
  const shuffled = packages
    .map((files, index) => ({ files, rank: drawn(`${seed} ${index}`) }))
    .sort((a, b) => a.rank - b.rank);
  const chosen: File[] = [];
  let roomBytes = sizeBytes;
  for (const { files } of shuffled) {
    const before = chosen.length;
    for (const file of files) {
      if (file.sizeBytes > roomBytes) break;
      chosen.push(file);
      roomBytes -= file.sizeBytes;
    }
    // The last few bytes are not worth a file from each of the other packages.
    if (chosen.length > before && roomBytes < sizeBytes / 20) break;
  }
  return chosen;
}
