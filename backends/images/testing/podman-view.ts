// What Podman makes of an image, as the right answer for an import.
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { runTool } from '../../host/tools.js';
import { LOGIN } from './registry.js';

/** Python that prints a line for all that is below the folder in its argument. */
export const DESCRIBE_TREE = `
import hashlib, os, stat, sys
os.chdir(sys.argv[1])
first_names = {}
def describe(path):
    about = os.lstat(path)
    facts = [path, stat.filemode(about.st_mode), f'{about.st_uid}:{about.st_gid}']
    facts += [(name, os.getxattr(path, name, follow_symlinks=False))
              for name in sorted(os.listxattr(path, follow_symlinks=False))]
    if stat.S_ISLNK(about.st_mode):
        facts += [os.readlink(path)]
    if stat.S_ISREG(about.st_mode):
        facts += [int(about.st_mtime), hashlib.sha256(open(path, 'rb').read()).hexdigest()[:12]]
        facts += [first_names.setdefault((about.st_dev, about.st_ino), path)]
    print(*facts)
    if stat.S_ISDIR(about.st_mode):
        for name in sorted(os.listdir(path)):
            describe(path + b'/' + name)
describe(b'.')
`;

/** Podman keeps locks and caches in system folders whatever it is told, so it gets empty ones. */
const SCRIPT = `folder=$1 reference=$2 login=$3 describe=$4 path=$5
for place in /dev/shm /run /var/lib /etc/cni; do [ ! -d $place ] || mount -t tmpfs tmpfs $place; done
export TMPDIR=$folder
podman() {
  command podman --root="$folder/root" --runroot=/run/view --tmpdir=/run/view-tmp --runtime=crun \\
    --cgroup-manager=cgroupfs --events-backend=none --storage-driver=overlay "$@"
}
podman pull --quiet --tls-verify=false --creds="$login" "$reference" >&2
podman save --quiet --format=docker-archive --output="$folder/saved.tar" "$reference"
root=$(podman image mount "$reference")
tar --create --xattrs --numeric-owner --file="$folder/root.tar" --directory="$root" .
mkdir "$folder/tree"
tar --extract --xattrs --xattrs-include='*' --numeric-owner --file="$folder/root.tar" --directory="$folder/tree"
python3 -c "$describe" "$root$path"`;

export interface PodmanView {
  /** By DESCRIBE_TREE. */
  readonly description: string;
  /** The image as "docker save" would write it. */
  readonly saved: string;
  /** Its files, as an archive and as a folder. */
  readonly tarball: string;
  readonly tree: string;
}

/** Pulls from a registry that demands LOGIN, and describes the image's folder `path`. All is kept in `folder`. */
export async function podmanView(folder: string, reference: string, path: string): Promise<PodmanView> {
  await mkdir(folder);
  const args = [folder, reference, `${LOGIN.username}:${LOGIN.password}`, DESCRIBE_TREE, path];
  const description = await runTool('unshare', [
    '--mount',
    '--propagation=private',
    'sh',
    '-ec',
    SCRIPT,
    'sh',
    ...args,
  ]);
  const [saved, tarball, tree] = [join(folder, 'saved.tar'), join(folder, 'root.tar'), join(folder, 'tree')];
  return { description, saved, tarball, tree };
}
