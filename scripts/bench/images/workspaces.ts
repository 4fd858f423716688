// A burst of sandboxes over many workspaces that the machine has never seen, against unpacking each first.
import { rm } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { runTool } from '../../../backends/host/tools.js';
import { packFolder } from '../../../backends/images/pack.js';
import { addLayer, saveImage } from '../../../backends/images/store.js';
import { say } from '../../cli/print.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { requireRoom } from '../overcommit/gauges.js';
import { outputOf } from '../overcommit/holder.js';
import { mountBase, type Base } from './base.js';
import { chooseFiles, sizeOf, writePackages, type File } from './content.js';
import { countedDisk, type CountedDisk } from './counted-disk.js';
import { readCommand, unpackAndRead, type Workspace } from './eager.js';
import {
  serveFolder,
  heldFolder,
  linkTo,
  MIB,
  newOrigin,
  nodeOnRemoteStore,
  type Link,
  type LinkSizes,
} from './remote.js';

const SANDBOXES_EACH = 3;
/** Of a workspace's bytes. Samples of one task read mostly the same files. */
const READ = { byAll: 0.08, byEach: 0.1 };

export interface WorkspaceSizes extends LinkSizes {
  readonly workspaces: number;
  readonly workspaceSize: number;
}

interface Side {
  readonly totalMs: number;
  readonly fetchedBytes: number;
  readonly writtenBytes: number;
  readonly answers: readonly string[];
}

function chooseReads(name: string, packages: readonly File[][]): File[][] {
  const sizeBytes = sizeOf(packages.flat());
  const shared = chooseFiles(packages, READ.byAll * sizeBytes, name);
  const others = packages.map((files) => files.filter((file) => !shared.includes(file)));
  return Array.from({ length: SANDBOXES_EACH }, (_, sample) => [
    ...shared,
    ...chooseFiles(others, READ.byEach * sizeBytes - sizeOf(shared), `${name} ${sample}`),
  ]);
}

/** Makes each workspace twice from one folder: as a layer in `origin`, and as an archive in `archives`. */
async function makeWorkspaces(
  { signal }: TemporaryNode,
  base: Base,
  { origin, archives }: { origin: string; archives: string },
  sizes: WorkspaceSizes,
): Promise<Workspace[]> {
  const make = async (name: string): Promise<Workspace> => {
    const [root, file] = [join(archives, name), join(archives, `${name}.erofs`)];
    const place = { root, folder: `/work/${name}`, sizeBytes: sizes.workspaceSize * MIB };
    const packages = await writePackages(base.packages, place, signal);
    await runTool('tar', ['--zstd', '--sort=name', '-C', root, '-cf', `${root}.tar.zst`, '.']);
    await packFolder(root, file);
    await saveImage(origin, {
      name,
      layers: [await addLayer(origin, file)],
      env: {},
      user: '',
      workdir: '/',
    });
    for (const path of [root, file]) await rm(path, { recursive: true });
    return { name, sizeBytes: sizeOf(packages.flat()), reads: chooseReads(name, packages) };
  };
  const limit = pLimit(availableParallelism() + 1);
  const making = Array.from({ length: sizes.workspaces }, (_, index) => limit(make, `workspace-${index}`));
  // After a failure, nothing may still be writing when the folders are removed.
  await Promise.allSettled(making);
  return Promise.all(making);
}

async function measureSide(link: Link, disk: CountedDisk, burst: () => Promise<string[][]>): Promise<Side> {
  const before = { fetchedBytes: await link.settledBytes(), writtenBytes: await disk.writtenBytes() };
  const startMs = performance.now();
  const answers = (await burst()).flat();
  const totalMs = performance.now() - startMs;
  const fetchedBytes = (await link.settledBytes()) - before.fetchedBytes;
  return { totalMs, answers, fetchedBytes, writtenBytes: (await disk.writtenBytes()) - before.writtenBytes };
}

async function measureRollbox(
  node: TemporaryNode,
  origin: string,
  workspaces: readonly Workspace[],
  sizes: WorkspaceSizes,
): Promise<Side> {
  const disk = await countedDisk(node, 'rollbox', 2 * sizes.workspaces * sizes.workspaceSize + 4096);
  const { client, link, stop } = await nodeOnRemoteStore(node, origin, disk.folder, sizes);
  const read = async (layers: string[], files: readonly File[]): Promise<string> => {
    const box = await client.sandbox({ layers });
    const { argv, stdin } = readCommand(files);
    return outputOf(await box.exec(argv, { stdin })).trim();
  };
  // The other side has the base at hand too.
  await read([], []);
  const side = await measureSide(link, disk, () =>
    Promise.all(workspaces.map(({ name, reads }) => Promise.all(reads.map((files) => read([name], files))))),
  );
  await stop();
  return side;
}

async function measureEager(
  node: TemporaryNode,
  base: Base,
  archives: string,
  workspaces: readonly Workspace[],
  sizes: WorkspaceSizes,
): Promise<Side> {
  const disk = await countedDisk(node, 'eager', 2 * sizes.workspaces * sizes.workspaceSize + 4096);
  const link = await linkTo(node, await serveFolder(node, archives), sizes);
  const site = { port: link.port, base, folder: disk.folder, signal: node.signal };
  return measureSide(link, disk, () => node.hold(() => unpackAndRead(site, workspaces)));
}

export async function measureWorkspaces(node: TemporaryNode, sizes: WorkspaceSizes): Promise<Report> {
  requireRoom(node.folder, { memoryMb: 2048, diskMb: 4 * sizes.workspaces * sizes.workspaceSize + 2048 });
  const [base, origin] = [await mountBase(node), await newOrigin(node)];
  const archives = await heldFolder(node, 'archives');
  say('Making the workspaces.');
  const workspaces = await node.hold(() => makeWorkspaces(node, base, { origin, archives }, sizes));

  say('Measuring Rollbox, then eager unpacking.');
  const ours = await measureRollbox(node, origin, workspaces, sizes);
  const theirs = await measureEager(node, base, archives, workspaces, sizes);
  const count = SANDBOXES_EACH * workspaces.length;
  const same = ours.answers.filter((answer, index) => answer === theirs.answers[index]).length;
  const allBytes = workspaces.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  const reads = workspaces.flatMap((workspace) => workspace.reads).flat();
  const saved = 100 * (1 - ours.writtenBytes / theirs.writtenBytes);
  return {
    bandwidth: figure(`bandwidth, with ${sizes.latency} ms of latency`, sizes.bandwidth, 'MiB/s'),
    size: figure(`the files of ${workspaces.length} workspaces`, allBytes / MIB, 'MiB'),
    read: figure('  a sandbox reads of its own', (100 * sizeOf(reads)) / SANDBOXES_EACH / allBytes, '%'),
    readByAny: figure('  read by any sandbox', (100 * sizeOf([...new Set(reads)])) / allBytes, '%'),
    eager: figure(`eager unpacking: ${count} answers`, theirs.totalMs / 1000, 's'),
    eagerFetched: figure('  fetched', theirs.fetchedBytes / MIB, 'MiB'),
    eagerWritten: figure('  written to disk', theirs.writtenBytes / MIB, 'MiB'),
    rollbox: figure(`Rollbox: ${count} answers`, ours.totalMs / 1000, 's'),
    fetched: figure('  fetched', ours.fetchedBytes / MIB, 'MiB'),
    written: figure("  written to disk, with rclone's cache", ours.writtenBytes / MIB, 'MiB'),
    same: figure('the same answers', same, '', ['exactly', count]),
    ratio: figure('faster than eager unpacking', theirs.totalMs / ours.totalMs, 'x', ['over', 1.71]),
    saved: figure('fewer disk writes', saved, '%', ['over', 57]),
  };
}
