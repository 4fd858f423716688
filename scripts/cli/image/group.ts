// `rollbox image`. Each action loads its code when it runs, so that help is quick.
import { type Command, Option } from 'commander';
import { JSON_HELP } from '../help.js';
import { each } from '../values.js';
import { addBuildCommand } from './build.js';

const load = (): Promise<typeof import('./names.js')> => import('./names.js');

export function addImageCommands(program: Command): void {
  const image = program
    .commandsGroup('Images:')
    .command('image')
    .description('import, build, list and collect images');

  image
    .command('import')
    .description('convert an image, an archive, a folder or a disk into the store')
    .argument(
      '<source>',
      'HOST/REPOSITORY[:TAG], an OCI layout, a "docker save" archive, a tarball, a folder, a qcow2 or raw disk, or -',
    )
    .argument('[name]', "default: the reference, the image's own name, or the file's")
    .option('--username <name>', 'log in to the registry as this user')
    .option('--password-stdin', 'read the password or token from stdin')
    .option('--auth-file <file>', 'credentials as "docker login" writes them')
    .option('--insecure', 'allow plain HTTP and unverified certificates')
    .option('--platform <platform>', "as in linux/arm64 (default: this machine's)")
    .option('--scratch <folder>', 'a local folder to unpack in (default: /var/tmp/rollbox-imports)')
    .addOption(new Option('--firmware <kind>', 'what boots a disk (default: bios)').choices(['bios', 'uefi']))
    .addOption(
      new Option('--bus <kind>', 'how a disk is attached (default: virtio)').choices(['virtio', 'sata']),
    )
    .option('--guest', "a disk's system starts the Rollbox guest, so it takes commands and file calls")
    .option('-q, --quiet', "print only the image's id")
    .option('--json', JSON_HELP)
    .action(async (source, name, options) =>
      (await import('./import.js')).importCommand(source, name, options),
    );
  image
    .command('install-guest')
    .description("write the files that let a disk's system take commands and file calls")
    .argument('<folder>', "the disk's mounted root, or a new folder to copy from")
    .action(async (folder) => (await import('./install-guest.js')).installGuestCommand(folder));
  addBuildCommand(image);
  image
    .command('ls')
    .description('list images by name')
    .option('-a, --all', 'also those that have only an id, and cached build steps')
    .option('--json', JSON_HELP)
    .action(async (options) => (await load()).list(options));
  image
    .command('inspect')
    .description("show an image's layers and settings")
    .argument('<image>', 'a name or an id')
    .option('--json', JSON_HELP)
    .action(async (name, options) => (await load()).inspect(name, options));
  image
    .command('tag')
    .description('point a name at an image; nothing is copied')
    .argument('<image>', 'a name or an id')
    .argument('<name>', 'the new name; if it exists, it is moved')
    .option('--layer <image>', 'stack this on the image; may be repeated, bottom to top', each)
    .option('--json', JSON_HELP)
    .action(async (from, name, options) => (await load()).tag(from, name, options));
  image
    .command('rm')
    .description('remove names; no sandbox changes, and "gc" frees the space')
    .argument('<names...>')
    .option('--json', JSON_HELP)
    .action(async (names, options) => (await load()).remove(names, options));
  image
    .command('prefetch')
    .description('have nodes read images ahead of their use')
    .argument('<images...>')
    .option('--node <id>', 'only on this node; may be repeated (default: on all)', each)
    .option('--json', JSON_HELP)
    .action(async (names, options) => (await import('./layers.js')).prefetch(names, options));
  image
    .command('gc')
    .description('remove the layers that no name, sandbox or kept trajectory needs')
    .option('--dry-run', 'only say what would go')
    .option(
      '--forget <cluster>',
      'another cluster that used the store is gone for good; may be repeated',
      each,
    )
    .option('--json', JSON_HELP)
    .action(async (options) => (await import('./layers.js')).collect(options));
}
