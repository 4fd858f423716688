// One import: worker.js FOLDER reads a request from stdin and prints reports. index.ts gives it its namespaces.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { RollboxError, errorData, failure, messageOf } from '../../../actors/protocol/errors.js';
import { imageName } from '../../../actors/protocol/images.js';
import { ownerOf } from '../../../actors/runtime/project-images.js';
import { isErrno } from '../../host/tools.js';
import { holdingLayers } from '../holds.js';
import { saveImage } from '../store.js';
import { Converter } from './converter.js';
import { importDisk } from './disk.js';
import type { Imported, Job, Report, Request } from './job.js';
import { openSource } from './sources.js';

const report = (value: Report): Promise<unknown> =>
  new Promise((resolve) => process.stdout.write(`${JSON.stringify(value)}\0\n`, resolve));

/** An orderly exit would wait for calls that are stuck in the store. */
const die = (): boolean => process.kill(process.pid, 'SIGKILL');

function checkName(name: string): string {
  const problem = imageName.safeParse(name).error?.issues[0]?.message;
  if (problem) throw failure('invalid', `The name ${JSON.stringify(name)} will not do: ${problem}.`);
  return name;
}

async function run(job: Job): Promise<Imported> {
  // The caller may have made it a project's. A name from an archive cannot be.
  if (job.name !== null) checkName(ownerOf(job.name).name);
  const converter = new Converter(job);
  const source = await openSource(job, converter);
  if (!(job.name ?? source.name)) throw failure('invalid', 'It has no name of its own. Give it one.');
  const name = job.name ?? checkName(source.name);
  if ('disk' in source) {
    const { converted, ...image } = await importDisk(job, source.disk);
    await saveImage(job.store, { name, ...image, layers: [...image.layers] });
    return { name, ...image, converted, reused: 1 - converted, downloadedBytes: 0 };
  }
  if (Object.keys(job.disk).length > 0)
    throw failure('invalid', 'It is no qcow2 or raw disk, so --firmware, --bus and --guest do not apply.');
  const layers = await converter.convertAll(source);
  await saveImage(job.store, { name, layers, ...source.settings });
  const { converted, downloadedBytes } = converter;
  return { name, layers, ...source.settings, converted, reused: layers.length - converted, downloadedBytes };
}

process.stdout.on('error', die);
const lines = createInterface({ input: process.stdin }).on('close', die);
const [line] = (await once(lines, 'line')) as [string];
const request = JSON.parse(line) as Request;
try {
  const job = { ...request, folder: process.argv[2]!, say: (progress: string) => void report({ progress }) };
  await report({ imported: await holdingLayers(job.store, () => run(job)) });
} catch (error) {
  const full = isErrno(error, 'ENOSPC', 'EDQUOT') || /No space left on device/.test(messageOf(error));
  const data =
    error instanceof RollboxError ? error.toJSON() : errorData(full ? 'store-full' : 'internal', '');
  await report({ error: { ...data, message: `Cannot import ${request.source}. ${messageOf(error)}` } });
}
process.exit();
