// Debian's cloud kernel, taken from its package. Installing that would change what the host boots.
import { existsSync } from 'node:fs';
import { mkdir, readFile, readdir, rename, rm, writeFile, chmod } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { withFreshLists } from '../../host/apt.js';
import { publish } from '../../host/publish.js';
import { runTool, withLock } from '../../host/tools.js';

const PACKAGE = 'linux-image-cloud-amd64';

/** By the first bytes of what they pack. */
const UNPACKERS: Readonly<Record<string, string>> = { '02214c18': 'lz4', fd377a58: 'xz', '28b52ffd': 'zstd' };

export interface Kernel {
  /** As in "6.1.0-59-cloud-amd64". */
  readonly release: string;
  /** Unpacked, so that QEMU starts it directly. */
  readonly image: string;
  /** As Debian ships it, for a boot loader. */
  readonly packed: string;
  readonly modules: string;
}

async function unpack(packed: Buffer, output: string): Promise<void> {
  const program = UNPACKERS[packed.toString('hex', 0, 4)];
  if (!program) throw new Error('the kernel is compressed in an unknown way');
  await writeFile(`${output}.packed`, packed);
  await runTool('sh', [
    '-c',
    '"$0" -dc < "$1.packed" > "$1"; status=$?; rm "$1.packed"; exit $status',
    program,
    output,
  ]);
}

/** The fields are those of the x86 boot protocol. The last four bytes of the payload give its unpacked size. */
function payloadOf(image: Buffer): Buffer {
  const start = (image.readUInt8(0x1f1) + 1) * 512 + image.readUInt32LE(0x248);
  return image.subarray(start, start + image.readUInt32LE(0x24c) - 4);
}

async function download(folder: string): Promise<void> {
  const name = /Depends: (linux-image-\S+)/.exec(await runTool('apt-cache', ['depends', PACKAGE]))?.[1];
  if (!name) throw new Error(`apt has no package ${PACKAGE}`);
  await runTool('env', ['-C', folder, 'apt-get', '-o', 'Acquire::Retries=3', 'download', name]);
}

async function fetchKernel(draft: string): Promise<void> {
  const scratch = join(draft, 'package');
  await mkdir(scratch, { recursive: true });
  await withFreshLists(() => download(scratch));
  await runTool('dpkg-deb', ['-x', join(scratch, (await readdir(scratch))[0]!), scratch]);
  await mkdir(join(draft, 'modules'));
  for (const file of await readdir(scratch, { recursive: true })) {
    const [name, path] = [basename(file), join(scratch, file)];
    if (/\.ko(\.\w+)?$/.test(name)) await rename(path, join(draft, 'modules', name.replaceAll('-', '_')));
    if (!name.startsWith('vmlinuz-')) continue;
    await unpack(payloadOf(await readFile(path)), join(draft, 'vmlinux'));
    await chmod(join(draft, 'vmlinux'), 0o644);
    await rename(path, join(draft, 'vmlinuz'));
    await writeFile(join(draft, 'release'), name.slice('vmlinuz-'.length));
  }
  await rm(scratch, { recursive: true });
}

/** Fetched once. Remove the folder "kernel" of the cache to get a newer one. */
export async function ensureKernel(cache: string, onProgress: (message: string) => void): Promise<Kernel> {
  const folder = join(cache, 'kernel');
  const fetchOnce = async (): Promise<void> => {
    if (existsSync(folder)) return;
    onProgress(`Downloading Debian's kernel (${PACKAGE})`);
    await rm(`${folder}.draft`, { recursive: true, force: true });
    await fetchKernel(`${folder}.draft`).catch((error: unknown) => {
      throw failure(
        'start-failed',
        `Cannot get the kernel for virtual machines, which takes a Debian host that reaches its mirror: ${messageOf(error)}`,
      );
    });
    await runTool('sync', ['--file-system', `${folder}.draft`]);
    await rename(`${folder}.draft`, folder);
  };
  if (!existsSync(folder)) await withLock(`${folder}.lock`, fetchOnce);
  const release = await readFile(join(folder, 'release'), 'utf8');
  return {
    release,
    image: join(folder, 'vmlinux'),
    packed: join(folder, 'vmlinuz'),
    modules: join(folder, 'modules'),
  };
}

/** Each after those that it needs. One that is built in has no file, and is left out. */
export async function readModules(
  { modules }: Kernel,
  wanted: readonly string[],
): Promise<Map<string, Buffer>> {
  const files = await readdir(modules);
  const found = new Map<string, Buffer>();
  async function add(name: string): Promise<void> {
    const file = files.find((known) => known.startsWith(`${name}.ko`));
    if (!file || found.has(name)) return;
    const plain = join(modules, `${name}.ko`);
    if (!existsSync(plain))
      await publish(plain, async (draft) => unpack(await readFile(join(modules, file)), draft));
    const data = await readFile(plain);
    const needed = /\0depends=([^\0]+)/.exec(data.toString('latin1'))?.[1]?.split(',') ?? [];
    for (const other of needed) await add(other.replaceAll('-', '_'));
    found.set(name, data);
  }
  for (const name of wanted) await add(name);
  return found;
}
