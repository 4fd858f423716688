// `rollbox image import`.
import { existsSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { check } from '../../../actors/protocol/check.js';
import { parseToken } from '../../../actors/protocol/credentials.js';
import { failure } from '../../../actors/protocol/errors.js';
import {
  contentName,
  registryCredentials,
  type RegistryCredentials,
} from '../../../actors/protocol/images.js';
import { ROOT_PROJECT } from '../../../actors/protocol/projects.js';
import { storedName } from '../../../actors/runtime/project-images.js';
import type { DiskTraits } from '../../../backends/images/disk-image.js';
import { diskFormatOf } from '../../../backends/images/import/disk.js';
import { importImage } from '../../../backends/images/import/index.js';
import { parseReference } from '../../../backends/images/import/reference.js';
import { saveImage } from '../../../backends/images/store.js';
import { projectOfEnvironment } from '../../../sdk/connect.js';
import { homeFolder } from '../../../sdk/home.js';
import { layerStoreOf, rememberedConfig } from '../../node/config.js';
import { DISK_PACKAGES, NODE_PACKAGES, ensurePackages } from '../../setup/packages.js';
import { withWorker } from '../connection.js';
import { givenConfig } from '../node-flags.js';
import { counted, print, printJson, safe, say } from '../print.js';

interface Flags {
  readonly username?: string;
  readonly passwordStdin?: boolean;
  readonly authFile?: string;
  readonly insecure?: boolean;
  readonly platform?: string;
  readonly scratch?: string;
  readonly firmware?: DiskTraits['firmware'];
  readonly bus?: DiskTraits['bus'];
  readonly guest?: boolean;
  readonly quiet?: boolean;
  readonly json?: boolean;
}

async function credentialsOf(source: string, flags: Flags): Promise<RegistryCredentials | null> {
  const { username, passwordStdin } = flags;
  if (username === undefined && !passwordStdin) return null;
  if (username === undefined || !passwordStdin) {
    throw failure('invalid', '--username and --password-stdin go together.');
  }
  if (!parseReference(source)) throw failure('invalid', 'Only a registry reference takes credentials.');
  const password = (await text(process.stdin)).replace(/\r?\n$/, '');
  return check(registryCredentials, { username, password }, 'credentials');
}

/** For a machine that only drives a cluster. An image in a store of its own would reach no node. */
async function importOnNode(source: string, name: string | undefined, flags: Flags): Promise<void> {
  const { authFile, insecure, platform, scratch } = flags;
  if (!parseReference(source) || authFile || insecure || platform || scratch) {
    throw failure(
      'invalid',
      'ROLLBOX_URL is set and this machine has no store, so a node would import. Nodes take only a registry ' +
        "reference and a login. Run this on a node, or set ROLLBOX_STORE to a mount of the cluster's store.",
    );
  }
  const credentials = (await credentialsOf(source, flags)) ?? undefined;
  const image = await withWorker((client) => client.images.import(source, { name, credentials }));
  if (flags.json) return printJson(image);
  if (!flags.quiet) say(`A node imported ${JSON.stringify(image.name)}.`);
  print(image.id);
}

export async function importCommand(source: string, name: string | undefined, flags: Flags): Promise<void> {
  const home = homeFolder();
  const config = { ...rememberedConfig(home), ...givenConfig({}) };
  const store = layerStoreOf(home, config);
  if (process.env.ROLLBOX_URL && !config.layerStore && !existsSync(store)) {
    return importOnNode(source, name, flags);
  }
  // Under a plain name, every project could use it.
  const project = projectOfEnvironment() ?? parseToken(process.env.ROLLBOX_TOKEN)?.project ?? ROOT_PROJECT;
  if (project !== ROOT_PROJECT && name === undefined)
    throw failure('invalid', `Give the image a NAME, under which project "${project}" will find it.`);
  if (source === '-' && process.stdin.isTTY) throw failure('invalid', 'Pipe an archive into "-".');
  const credentials = await credentialsOf(source, flags);
  // The import itself says what is wrong with a source that cannot be read.
  const isDisk = await diskFormatOf(source).catch(() => null);
  if (process.getuid?.() === 0) await ensurePackages({ ...NODE_PACKAGES, ...(isDisk && DISK_PACKAGES) }, say);
  const stored = await importImage({
    store,
    source,
    name: name && storedName(project, name),
    credentials,
    authFile: flags.authFile ?? config.registryAuthFile,
    insecure: flags.insecure,
    platform: flags.platform,
    scratch: flags.scratch,
    disk: { firmware: flags.firmware, bus: flags.bus, guest: flags.guest },
    onProgress: flags.quiet ? undefined : (message) => say(safe(message)),
  });
  const imported = { ...stored, name: name ?? stored.name };
  const id = contentName(imported);
  if (project !== ROOT_PROJECT)
    await saveImage(store, { ...stored, layers: [...stored.layers], name: storedName(project, id) });
  if (flags.json) return printJson({ id, ...imported });
  if (!flags.quiet) {
    say(
      `Imported ${JSON.stringify(imported.name)} into ${store}: ` +
        `${counted(imported.converted, 'layer')} converted, ${imported.reused} there already.`,
    );
  }
  print(id);
}
