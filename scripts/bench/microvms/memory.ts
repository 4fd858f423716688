// What microVMs save by sharing their layers, and by giving freed pages back.
import { setTimeout as sleep } from 'node:timers/promises';
import type { MicrovmBackend } from '../../../backends/microvm/index.js';
import { Driver, Site, sourceOf } from '../../../backends/testing/driver.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { requireRoom } from '../overcommit/gauges.js';
import { proportionalMb, withBackend } from './bare-backend.js';

export interface MemorySizes {
  readonly vmReaders: number;
  readonly vmRead: number;
}

const SAMPLE_MS = 500;
const IDLE_MS = 30_000;

async function createMany(backend: MicrovmBackend, count: number): Promise<Driver[]> {
  const site = new Site(backend);
  const create = async (): Promise<Driver> => {
    const placement = await site.placement();
    return new Driver(await backend.create(placement), placement);
  };
  return Promise.all(Array.from({ length: count }, create));
}

async function samplesDuring(backend: MicrovmBackend, work: Promise<unknown>): Promise<number[]> {
  const samplesMb: number[] = [];
  const ended = work.then(() => true);
  for (let isOver = false; !isOver; samplesMb.push(await proportionalMb(backend))) {
    isOver = await Promise.race([ended, sleep(SAMPLE_MS, false)]);
  }
  return samplesMb;
}

/** The base image's largest files, up to that size. */
async function filesOf(backend: MicrovmBackend, sizeMb: number): Promise<string> {
  const box = (await createMany(backend, 1))[0]!;
  const listing = await box.text('find /usr -type f -links 1 -size +16k -printf "%s %p\\n" | sort -rn');
  await backend.destroy(box.placement.id);
  let leftBytes = sizeMb * 2 ** 20;
  const chosen = listing
    .split('\n')
    .filter((line) => parseInt(line) <= leftBytes && (leftBytes -= parseInt(line)) >= 0);
  if (leftBytes > 2 ** 20)
    throw new Error(`The base image has less than ${sizeMb} MiB of files. Lower --vm-read.`);
  return chosen.map((line) => line.slice(line.indexOf(' ') + 1)).join('\0');
}

export async function measureSharing(
  node: TemporaryNode,
  { vmReaders, vmRead }: MemorySizes,
): Promise<Report> {
  requireRoom(node.folder, { memoryMb: vmReaders * (2 * vmRead + 100) + 1024 });
  const peakMb = (sharesLayers: boolean): Promise<number> =>
    withBackend(node, { sharesLayers }, async (backend) => {
      const stdin = sourceOf(await filesOf(backend, vmRead));
      const boxes = await createMany(backend, vmReaders);
      const read = (box: Driver): Promise<string> => box.text('xargs -0 cat > /dev/null', { stdin });
      return Math.max(...(await samplesDuring(backend, Promise.all(boxes.map(read)))));
    });
  const [apartMb, sharedMb] = [await peakMb(false), await peakMb(true)];
  return {
    apart: figure(`peak of ${vmReaders} that read ${vmRead} MiB from disks`, apartMb, 'MiB'),
    shared: figure('the same with shared layers', sharedMb, 'MiB'),
    cut: figure('cut', 100 * (1 - sharedMb / apartMb), '%', ['at least', 50]),
  };
}

export async function measureReturn(
  node: TemporaryNode,
  { vmReaders, vmRead }: MemorySizes,
): Promise<Report> {
  requireRoom(node.folder, {
    memoryMb: vmReaders * (2 * vmRead + 100) + 1024,
    diskMb: vmReaders * vmRead + 1024,
  });
  const meanMb = (keepsFreePages?: true): Promise<number> =>
    withBackend(node, { keepsFreePages }, async (backend) => {
      const work = async (box: Driver): Promise<void> => {
        await box.text(`head -c ${vmRead}M /dev/zero > /file && python3 -c 'b"x" * (${vmRead} << 20)'`);
        await backend.reclaim(box.placement.id, 'cache');
      };
      const boxes = await createMany(backend, vmReaders);
      const samplesMb = await samplesDuring(
        backend,
        Promise.all(boxes.map(work)).then(() => sleep(IDLE_MS)),
      );
      return samplesMb.reduce((sum, sampleMb) => sum + sampleMb, 0) / samplesMb.length;
    });
  const [keptMb, returnedMb] = [await meanMb(true), await meanMb()];
  return {
    kept: figure(`mean memory of ${vmReaders} that keep freed pages`, keptMb, 'MiB'),
    returned: figure('the same, giving them back', returnedMb, 'MiB'),
    cut: figure('less memory over time', 100 * (1 - returnedMb / keptMb), '%'),
  };
}
