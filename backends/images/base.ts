// Builds the image named "base" from the host's own distribution.
import { createHash } from 'node:crypto';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { localPlace } from '../host/programs.js';
import { runTool, withLock } from '../host/tools.js';
import { hostAptOptions, hostDistribution, hostSources } from './apt-sources.js';
import { holdingLayers } from './holds.js';
import { packFolder } from './pack.js';
import { addLayer, hasLayer, readImage, saveImage } from './store.js';

/** On top of the essential packages and apt. All are in `main` on Debian and on Ubuntu. */
const PACKAGES = [
  ...['bash', 'python3', 'git', 'procps', 'sudo', 'passwd', 'ca-certificates', 'netbase'],
  ...['gawk', 'bsdextrautils', 'psmisc', 'mount', 'xxd', 'file', 'less', 'patch', 'bc'],
  ...['bzip2', 'xz-utils', 'zip', 'unzip', 'cpio', 'curl'],
];
/** Ubuntu has these in `universe`, which a host need not have. */
const DEBIAN_PACKAGES = ['ncal', 'tree'];

/** Runs in the new image. */
const FINISH = `set -e
useradd --create-home --uid 1000 --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
ln -s python3 /usr/bin/python
find /usr/share/doc -type f ! -name copyright -delete
rm -rf /usr/share/man/*/* /usr/share/info/* /usr/share/locale/*/`;

/** What mmdebstrap copies from the host. Sources and proxies may hold passwords. */
const HOST_TRACES = [
  'etc/apt/apt.conf.d/99mmdebstrap',
  'etc/apt/sources.list',
  'etc/resolv.conf',
  'etc/hostname',
];

const SETTINGS = {
  env: { PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin', LANG: 'C.UTF-8' },
  user: 'root',
  workdir: '/',
};

const RECIPE = createHash('sha256')
  .update(JSON.stringify([PACKAGES, DEBIAN_PACKAGES, FINISH, HOST_TRACES, SETTINGS]))
  .digest('hex');

export interface BuildOptions {
  readonly store: string;
  /** Needed if the store is a shared mount, in which nothing can be built. */
  readonly home?: string;
  /** Gets a line of text for each stage. Not called if there is nothing to do. */
  readonly onProgress?: (message: string) => void;
}

/** A "base" without a recipe is the operator's own, and is never out of date. */
export async function hasBaseImage(store: string): Promise<boolean> {
  const record = await readImage(store, DEFAULTS.image);
  if (!record || (record.recipe ?? RECIPE) !== RECIPE) return false;
  return (await Promise.all(record.layers.map((digest) => hasLayer(store, digest)))).every(Boolean);
}

async function bootstrap(scratch: string, root: string, say: (message: string) => void): Promise<void> {
  const distribution = await hostDistribution();
  say(`Building the base image from ${distribution.id} ${distribution.codename}. This happens once.`);
  const sources = await hostSources(distribution, scratch);
  await writeFile(join(scratch, 'sources.list'), `${sources.join('\n')}\n`);
  await writeFile(join(scratch, 'apt.conf'), `${(await hostAptOptions()).join('\n')}\n`);
  const packages = [...PACKAGES, ...(distribution.id === 'debian' ? DEBIAN_PACKAGES : [])];
  // In a mount namespace of its own, a build that is killed leaves no /proc or /dev mounted in the store.
  await runTool(
    'unshare',
    [
      ...['--mount', 'mmdebstrap', '--mode=root', '--variant=apt', '--format=directory'],
      `--include=${packages.join(',')}`,
      `--aptopt=${join(scratch, 'apt.conf')}`,
      ...[distribution.codename, root, join(scratch, 'sources.list')],
    ],
    (text) => {
      for (const [, stage] of text.matchAll(/^I: ((?:downloading|extracting|installing).*?)\.*$/gm)) {
        say(`Base image: ${stage}`);
      }
    },
  );
  await runTool('chroot', [root, '/bin/sh', '-c', FINISH]);
  for (const trace of HOST_TRACES) await rm(join(root, trace), { force: true });
  await rm(join(root, 'etc/apt/sources.list.d'), { recursive: true, force: true });
  await mkdir(join(root, 'etc/apt/sources.list.d'));
}

/** Returns at once if the image is there. Of several callers at once, one builds and the others wait. */
export async function ensureBaseImage({ store, home, onProgress = () => {} }: BuildOptions): Promise<void> {
  if (await hasBaseImage(store)) return;
  const building = resolve(localPlace(store, home), 'building');
  await withLock(`${building}.lock`, async () => {
    if (await hasBaseImage(store)) return;
    // This also takes what an interrupted build left.
    const clear = (): Promise<void> => rm(building, { recursive: true, force: true, maxRetries: 5 });
    await clear();
    await mkdir(building, { mode: 0o700 });
    try {
      const scratch = await mkdtemp(join(building, 'base-'));
      const [root, file] = [join(scratch, 'root'), join(scratch, 'layer.erofs')];
      await bootstrap(scratch, root, onProgress);
      onProgress('Base image: packing the layer');
      await packFolder(root, file);
      await holdingLayers(store, async () => {
        const layers = [await addLayer(store, file)];
        await saveImage(store, { name: DEFAULTS.image, layers, ...SETTINGS, recipe: RECIPE });
      });
    } finally {
      await clear();
    }
  });
}
