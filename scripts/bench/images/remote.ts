// The far side of the network: a store and an archive server on loopback, and the throttled links to them.
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { copyFile, mkdir, rm, stat } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { basename, join } from 'node:path';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { buildPrograms, localPlace } from '../../../backends/host/programs.js';
import { runTool } from '../../../backends/host/tools.js';
import { addLayer, layerPath, readImage, resolveImage, saveImage } from '../../../backends/images/store.js';
import { CACHE_FLAGS, mountRclone } from '../../../backends/images/testing/rclone-mount.js';
import { startS3 } from '../../../backends/images/testing/s3-server.js';
import { startThrottle } from '../../../backends/images/testing/throttle.js';
import type { Client } from '../../../sdk/index.js';
import { TemporaryNode } from '../../node/temporary-node.js';

export const MIB = 2 ** 20;
const QUIET_MS = 500;
/** A node's own looks at its store go on for ever, and are smaller than this. */
const QUIET_BYTES = 16_384;

export interface LinkSizes {
  /** In MiB a second. */
  readonly bandwidth: number;
  /** In milliseconds. */
  readonly latency: number;
}

export interface Link {
  readonly port: number;
  /** All that the server has sent, once it has stopped sending. */
  settledBytes(): Promise<number>;
}

const stop = (running: { stop(): Promise<void> }): Promise<void> => running.stop();

export async function heldFolder(node: TemporaryNode, name: string): Promise<string> {
  const folder = join(node.folder, name);
  await node.hold(
    () => mkdir(folder),
    () => rm(folder, { recursive: true, maxRetries: 10 }),
  );
  return folder;
}

export async function linkTo(node: TemporaryNode, port: number, sizes: LinkSizes): Promise<Link> {
  const options = { port, bytesPerSecond: sizes.bandwidth * MIB, latencyMs: sizes.latency };
  const throttle = await node.hold(() => startThrottle(options), stop);
  return {
    port: throttle.port,
    async settledBytes() {
      for (let beforeBytes = -Infinity; throttle.sentBytes - beforeBytes > QUIET_BYTES;) {
        beforeBytes = throttle.sentBytes;
        await sleep(QUIET_MS);
      }
      return throttle.sentBytes;
    },
  };
}

/** A local store that holds only the base image, to be filled and then served. */
export async function newOrigin(node: TemporaryNode): Promise<string> {
  const origin = await heldFolder(node, 'origin');
  await node.hold(async () => {
    const base = await readImage(node.store, DEFAULTS.image);
    if (!base) throw new Error(`The store ${node.store} has lost its base image.`);
    for (const layer of base.layers) await addLayer(origin, layerPath(node.store, layer));
    await saveImage(origin, base);
  });
  return origin;
}

export async function storedBytes(store: string, image: string): Promise<number> {
  const { layers } = await resolveImage(store, image, []);
  const stats = await Promise.all(layers.map((layer) => stat(layerPath(store, layer))));
  return stats.reduce((sum, { size }) => sum + size, 0);
}

/** A second node, not yet up, with its home in `folder`. */
export async function heldNode(node: TemporaryNode, store: string, folder: string): Promise<TemporaryNode> {
  const second = await node.hold(
    async () => new TemporaryNode(store, folder),
    (made) => made.remove(),
  );
  // It would compile the same programs again.
  const programs = join(localPlace(store, second.home), 'programs');
  await node.hold(async () => {
    await mkdir(second.home, { mode: 0o700 });
    await mkdir(programs, { recursive: true });
    for (const path of Object.values<string>({ ...(await buildPrograms({ store: node.store })) })) {
      await copyFile(path, join(programs, basename(path)));
    }
  });
  return second;
}

/** A new node that sees `origin` through the two rclone mounts of docs/store.md. Its home and rclone's cache are in `folder`. */
export async function nodeOnRemoteStore(
  node: TemporaryNode,
  origin: string,
  folder: string,
  sizes: LinkSizes,
): Promise<{ client: Client; link: Link; stop: () => Promise<void> }> {
  const bucket = await heldFolder(node, 's3');
  const server = await node.hold(() => startS3(bucket), stop);
  await node.hold(async () => {
    await server.seed(origin);
    // What the set-up wrote must not be flushed while the clock runs.
    await runTool('sync', ['--file-system', origin]);
  });
  const link = await linkTo(node, server.port, sizes);
  const [store, layerCache] = [join(folder, 'store'), join(folder, 'layers')];
  await node.hold(() => mountRclone(store, link.port), stop);
  await node.hold(() => mountRclone(layerCache, link.port, CACHE_FLAGS), stop);
  const remote = await heldNode(node, store, folder);
  return { client: await remote.up({ layerCache }), link, stop: () => remote.clear() };
}

/** Serves the folder's files over HTTP, and gives the port. */
export async function serveFolder(node: TemporaryNode, folder: string): Promise<number> {
  const server = createServer((request, response) => {
    const file = createReadStream(join(folder, basename(request.url ?? '')), { highWaterMark: MIB });
    // A failure breaks the connection, which the client reports.
    pipeline(file, response, () => {});
  });
  await node.hold(
    () => once(server.listen(0, '127.0.0.1'), 'listening'),
    async () => server.close().closeAllConnections(),
  );
  return (server.address() as AddressInfo).port;
}
