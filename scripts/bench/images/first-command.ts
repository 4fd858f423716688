// The first command in a large image that the machine has never seen, against `podman pull` and `podman run`.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { importImage } from '../../../backends/images/import/index.js';
import { startRegistry } from '../../../backends/images/testing/registry.js';
import { say } from '../../cli/print.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { requireRoom } from '../overcommit/gauges.js';
import { outputOf } from '../overcommit/holder.js';
import { runPodmanScript } from '../scratch-podman.js';
import { mountBase, type Base } from './base.js';
import { sizeOf, writePackages } from './content.js';
import { countedDisk } from './counted-disk.js';
import { writeLayout } from './oci-layout.js';
import type { Pulled } from './podman-pull.js';
import {
  heldFolder,
  linkTo,
  MIB,
  nodeOnRemoteStore,
  newOrigin,
  storedBytes,
  type LinkSizes,
} from './remote.js';

const IMAGE = 'large';
/** Above the base. */
const LAYERS = 4;

export interface ColdSizes extends LinkSizes {
  readonly imageSize: number;
}

/** Starts Python and git from the bottom layer, and has git hash a package from the top one. */
const COMMAND = `set -e
python3 -c 'import argparse, asyncio, json, logging, sqlite3, ssl, subprocess, unittest; print(json.dumps(6 * 7))'
git init --quiet /tmp/repository
git --git-dir=/tmp/repository/.git --work-tree=/opt/layer-${LAYERS}/package-0 add --all
git -C /tmp/repository write-tree`;

/** Gives the size of all its files. */
async function writeImage(node: TemporaryNode, base: Base, layout: string, sizeMb: number): Promise<number> {
  const baseBytes = sizeOf(base.packages.flat());
  const sizeBytes = Math.max(1, (sizeMb * MIB - baseBytes) / LAYERS);
  const roots = Array.from({ length: LAYERS }, (_, index) => join(layout, `layer-${index + 1}`));
  let totalBytes = baseBytes;
  for (const [index, root] of roots.entries()) {
    const folder = `/opt/layer-${index + 1}`;
    totalBytes += sizeOf(
      (await writePackages(base.packages, { root, folder, sizeBytes }, node.signal)).flat(),
    );
  }
  await writeLayout(layout, [base.folder, ...roots], base.env, node.signal);
  for (const root of roots) await rm(root, { recursive: true });
  return totalBytes;
}

/** Pushes the image to a new registry, whose port it gives, and imports it from there. */
async function publishImage(node: TemporaryNode, layout: string, store: string): Promise<number> {
  const [folder, scratch] = [await heldFolder(node, 'registry'), await heldFolder(node, 'import')];
  const registry = await node.hold(
    () => startRegistry(folder),
    (running) => running.stop(),
  );
  const source = `docker://${await node.hold(() => registry.push(layout, `${IMAGE}:latest`))}`;
  await node.hold(() => importImage({ store, source, name: IMAGE, scratch, signal: node.signal }));
  return registry.port;
}

async function measureRollbox(node: TemporaryNode, origin: string, sizes: ColdSizes) {
  const disk = await countedDisk(node, 'rollbox', 2 * sizes.imageSize + 4096);
  const { client, link, stop } = await nodeOnRemoteStore(node, origin, disk.folder, sizes);
  const beforeBytes = await link.settledBytes();
  const startMs = performance.now();
  const box = await client.sandbox({ image: IMAGE });
  const output = outputOf(await box.exec(['sh', '-c', COMMAND])).trim();
  const totalMs = performance.now() - startMs;
  const fetchedBytes = (await link.settledBytes()) - beforeBytes;
  await stop();
  return { totalMs, output, fetchedBytes };
}

async function measurePodman(node: TemporaryNode, registryPort: number, sizes: ColdSizes) {
  const disk = await countedDisk(node, 'podman', 3 * sizes.imageSize + 4096);
  const link = await linkTo(node, registryPort, sizes);
  const args = [disk.folder, `127.0.0.1:${link.port}/${IMAGE}`, COMMAND];
  const script = new URL('./podman-pull.js', import.meta.url);
  const pulled = await runPodmanScript<Pulled>(script, args, node.signal);
  return { ...pulled, fetchedBytes: await link.settledBytes() };
}

export async function measureFirstCommand(node: TemporaryNode, sizes: ColdSizes): Promise<Report> {
  requireRoom(node.folder, { memoryMb: 1024, diskMb: 5 * sizes.imageSize + 2048 });
  const [base, origin] = [await mountBase(node), await newOrigin(node)];
  const layout = await heldFolder(node, 'layout');
  say('Making the image.');
  const imageBytes = await node.hold(() => writeImage(node, base, layout, sizes.imageSize));
  say('Pushing and importing it.');
  const registryPort = await publishImage(node, layout, origin);
  const layersBytes = await storedBytes(origin, IMAGE);

  say('Measuring Rollbox, then Podman.');
  const ours = await measureRollbox(node, origin, sizes);
  const theirs = await measurePodman(node, registryPort, sizes);
  if (ours.output !== theirs.output) {
    throw new Error(`The answers differ. Rollbox: ${ours.output}\nPodman: ${theirs.output}`);
  }
  const share = (100 * ours.fetchedBytes) / layersBytes;
  return {
    bandwidth: figure(`bandwidth, with ${sizes.latency} ms of latency`, sizes.bandwidth, 'MiB/s'),
    image: figure("the image's files", imageBytes / 1e9, 'GB', ['at least', 2]),
    stored: figure('  as layers in the store', layersBytes / MIB, 'MiB'),
    podman: figure('Podman: pull and first command', theirs.totalMs / 1000, 's'),
    podmanPull: figure('  the pull alone', theirs.pullMs / 1000, 's'),
    podmanFetched: figure('  fetched', theirs.fetchedBytes / MIB, 'MiB'),
    rollbox: figure('Rollbox: creation and first command', ours.totalMs / 1000, 's'),
    fetched: figure('  fetched', ours.fetchedBytes / MIB, 'MiB'),
    share: figure("  of the layers' bytes", share, '%', ['at most', 5]),
    ratio: figure('sooner than Podman', theirs.totalMs / ours.totalMs, 'x', ['at least', 10]),
  };
}
