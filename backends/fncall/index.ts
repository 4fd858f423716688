// The cells port. It borrows the container backend's launcher, layer mounts and cgroup tree.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, open, rm } from 'node:fs/promises';
import { type Socket, createServer } from 'node:net';
import { join } from 'node:path';
import type { Backend } from '../../actors/ports/backend.js';
import type { Cell, CellSpec, Cells } from '../../actors/ports/cells.js';
import { failure, hasCode, messageOf, type RollboxError } from '../../actors/protocol/errors.js';
import { backendFolder } from '../container/folders.js';
import { SnapshotCounts, lowerFolders } from '../container/snapshot-stack.js';
import type { Site, Workshop } from '../container/workshop.js';
import { buildProgram } from '../host/programs.js';
import { WardedCell } from './cell.js';
import { CellCgroups, removeCellCgroups } from './cgroups.js';
import { launchInstructions } from './launch.js';
import { CellReads } from './reads.js';

/** What cells need of the container backend. */
export interface Lender extends Pick<Backend, 'resolve'> {
  readonly site: Site;
  workshop(): Promise<Workshop>;
}

const WARDEN = {
  name: 'warden',
  owner: 'fncall',
  includes: ['account.c', 'account.h', 'bytes.h'].map((file) => `guest/program/${file}`),
};
const UNFIT = 'unfit: ';

function startFailure(error: unknown, { python }: CellSpec): RollboxError {
  if (hasCode(error, 'layer-unreadable', 'unavailable')) return error;
  const reason = messageOf(error);
  if (!reason.startsWith(UNFIT)) {
    return failure(
      'start-failed',
      `The container for a call did not start (${reason}). Run "rollbox doctor" on this node.`,
    );
  }
  const advice = python ? 'has Python 3.7 or later' : 'has what the call needs';
  return failure(
    'unsupported',
    `The image cannot take this call (${reason.slice(UNFIT.length)}). Pass an "image" or "layers" that ${advice}.`,
  );
}

/** Clears away the cells of an earlier daemon. The warden is compiled at the first call. */
export async function openCells(lender: Lender): Promise<Cells> {
  const { site } = lender;
  const folder = join(backendFolder(site.home), 'cells');
  await removeCellCgroups(site.tree);
  await rm(folder, { recursive: true, force: true });
  await mkdir(folder, { mode: 0o700 });
  const snapshotCounts = new SnapshotCounts();
  let building: Promise<string> | null = null;

  async function start(spec: CellSpec, id: string, cgroups: CellCgroups): Promise<Cell> {
    const warden = await (building ??= buildProgram(site, WARDEN)).catch((error: unknown) => {
      building = null;
      throw error;
    });
    const { launcher, layers, host } = await lender.workshop();
    // A socket's address holds 107 bytes. Going through the open folder takes the home's length out of it.
    const handle = await open(folder);
    const server = createServer().listen(`/proc/self/fd/${handle.fd}/${id}`);
    try {
      await once(server, 'listening');
      return await layers.using(spec.image.layers, async (mounted, devices) => {
        const reads = new CellReads(site.reads, devices);
        const lower = lowerFolders(mounted, await snapshotCounts.of(launcher, spec.image.layers, mounted));
        const ended = launcher
          .run(
            launchInstructions({
              site,
              host,
              warden,
              spec,
              cgroups,
              lower,
              folder,
              socket: id,
              isShared: reads.anyShared,
            }),
          )
          .then(
            () => new Error('it was closed'),
            (error: Error) => error,
          );
        const first = await Promise.race([once(server, 'connection') as Promise<[Socket]>, ended]);
        if (first instanceof Error) throw first;
        const cell = new WardedCell(first[0], ended, cgroups, host, reads);
        await cell.ready.catch(async (error: unknown) => {
          await reads.check();
          throw error;
        });
        return cell;
      });
    } finally {
      server.close();
      await handle.close();
    }
  }

  return {
    resolve: (image, layers) => lender.resolve(image, layers),
    async open(spec) {
      const id = randomBytes(8).toString('hex');
      const cgroups = new CellCgroups(site.tree, id);
      try {
        return await start(spec, id, cgroups);
      } catch (error) {
        await cgroups.remove();
        throw startFailure(error, spec);
      }
    },
  };
}
