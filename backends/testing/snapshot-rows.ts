// A sandbox that starts from a snapshot sees the files as the first one saw them.
import type { Test } from 'tap';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { type Driver, type Group, type Site, errorOf, exec, gate, until } from './driver.js';

/** One line for each file: all that a program can learn of it, but for inode numbers and the times that reads set. */
const DESCRIBE = `
import hashlib, os, stat, sys
groups = {}
# docs/containers.md lists this among the differences.
acl_ids_hidden = os.uname().release.startswith('6.1.') and open('/proc/self/uid_map').read().split()[1] != '0'
def attribute(path, name):
    value = os.getxattr(path, name, follow_symlinks=False)
    if not (acl_ids_hidden and name.startswith('system.posix_acl_')): return value
    return [value[at:at + 4] for at in range(4, len(value), 8)]
def describe(path, deeper=True):
    s = os.lstat(path)
    # No row writes this file, so it is the platform's, and a full VM makes it anew at each boot.
    modified = 0 if path == b'/etc/resolv.conf' else s.st_mtime_ns
    facts = [oct(s.st_mode), s.st_uid, s.st_gid, modified]
    facts.append(sorted((n, attribute(path, n)) for n in os.listxattr(path, follow_symlinks=False)))
    if not stat.S_ISDIR(s.st_mode): facts += [s.st_size, s.st_nlink, groups.setdefault(s.st_ino, path)]
    if stat.S_ISLNK(s.st_mode): facts.append(os.readlink(path))
    if stat.S_ISREG(s.st_mode): facts.append(hashlib.md5(open(path, 'rb').read()).hexdigest())
    names = sorted(os.listdir(path)) if stat.S_ISDIR(s.st_mode) else []
    print(path, facts, names)
    for name in names if deeper else []: describe(path + b'/' + name)
for path in [b'/', b'/usr', b'/usr/share', b'/var']: describe(path, False)
for path in [b'/w', b'/etc', b'/var/lib/apt']: describe(path)
`;

const ODD_FILES = `
import mmap, os, socket, struct
os.chdir('/w')
def make(name, data=b'x'):
    with open(name, 'wb') as file: file.write(data)
for size in [0, 1, 4031, 4032, 4033, 4095, 4096, 4097, 8192, 700001]: make(f'size{size}', os.urandom(size))
for name in [b'\\xff\\xfe', b'-', b'!first', b'a\\nb', b'.wh.plain', b'n' * 255]: make(name)
os.mkdir('wide')
for n in range(300): make('wide/' + str(n) * (n % 40 + 1))
make('linked'); os.link('linked', 'wide/link'); os.link('linked', 'link')
os.symlink('/etc/shadow', 'absolute'); os.symlink('x' * 4095, 'long'); os.lchown('long', 7, 8)
os.mkfifo('fifo'); socket.socket(socket.AF_UNIX).bind('socket')
make('setuid'); os.chown('setuid', 1234, 99); os.chmod('setuid', 0o6751)
make('high'); os.chown('high', 1000000, 70000); os.chmod('high', 0)
for name, ns in [('timed', 1700000000123456789), ('early', -86400123456789), ('late', 2**33 * 10**9 + 1)]:
    make(name); os.utime(name, ns=(0, ns))
make('noted')
for name, value in [('user.empty', b''), (b'user.\\xff', os.urandom(3000)), ('user.overlay.opaque', b'y')]:
    os.setxattr('noted', name, value)
make('capable'); os.setxattr('capable', 'security.capability', struct.pack('<5I', 0x2000001, 1 << 10, 0, 0, 0))
acl = struct.pack('<I', 2) + b''.join(struct.pack('<HHi', *entry)
    for entry in [(1, 7, -1), (2, 5, 1234), (4, 5, -1), (8, 4, 99), (16, 5, -1), (32, 0, -1)])
os.mkdir('shared')
for kind in ['access', 'default']: os.setxattr('shared', 'system.posix_acl_' + kind, acl)
make('shared/heir')
with open('holes', 'wb') as file:
    for at in [5000, 1 << 20, 3 << 20]: file.seek(at); file.write(os.urandom(9000))
    file.truncate(5 << 20)
os.setxattr('/', 'user.root', b'kept')
`;

const rename = (from: string, to: string): string => `python3 -c 'import os; os.rename("${from}", "${to}")'`;

/** Each is run on a snapshot of the one before. Renames are the system call's, as `mv` may fall back to copying. */
export const GENERATIONS = [
  `rm /etc/passwd- /etc/issue -f; rm -r /etc/apt; mkdir /etc/apt; echo new > /etc/apt/only
   ${rename('/etc/pam.d', '/w/pam')}; ${rename('/etc/default', '/etc/renamed')}; rm /w/pam/other
   echo '10.0.0.1 db' >> /etc/hosts; rm /etc/hostname; chmod 711 /etc; chown 5:6 /; chmod 1775 /
   mkdir -p /w/a/b/c; echo 1 > /w/a/b/c/one; echo 2 > /w/a/b/two`,
  `${rename('/w/pam', '/w/a/pam')}; rm /w/a/pam/su /w/a/b/two; ${rename('/w/a/b', '/w/b')}
   ${rename('/etc/renamed', '/etc/again')}; mkdir /etc/default; rm /etc/apt/only
   ${rename('/etc/security', '/etc/apt/security')}; rm -r /var/lib/apt/lists; echo file > /var/lib/apt/lists`,
  `${rename('/w/a', '/w/z')}; ${rename('/w/b/c', '/w/z/pam/c')}; ${rename('/etc/apt/security', '/w/security')}
   rm /var/lib/apt/lists; mkdir /var/lib/apt/lists; echo 3 >> /w/z/pam/c/one; chmod 755 /`,
];

export async function describeFiles(box: Driver): Promise<string[]> {
  return (await box.text(['python3', '-c', DESCRIBE])).split('\n');
}

export async function snapshotRows(t: Group, site: Site): Promise<void> {
  const snapshot = ({ placement }: Driver): Promise<ResolvedImage> =>
    site.backend.snapshot(placement.id, placement.spec.image);
  const childOf = async (t: Test, box: Driver): Promise<Driver> =>
    site.sandbox(t, { image: await snapshot(box) });

  await t.test('every kind of file and change, through snapshots of snapshots', async (t) => {
    let box = await site.sandbox(t);
    await box.text('mkdir /w');
    await box.text(['python3', '-c', ODD_FILES]);
    for (const [index, script] of GENERATIONS.entries()) {
      await box.text(`set -e; ${script}`);
      const seen = await describeFiles(box);
      const child = await childOf(t, box);
      await site.backend.destroy(box.placement.id);
      t.strictSame(await describeFiles(child), seen, `generation ${index + 1}`);
      box = child;
    }
    t.equal(await box.text('getent hosts db | cut -d" " -f1'), '10.0.0.1');
  });

  await t.test('no change adds no layer, and the same change twice adds two', async (t) => {
    const box = await site.sandbox(t, { image: { env: { KEPT: '1' }, workdir: '/tmp' } });
    await box.text('cat /etc/passwd');
    t.strictSame(await snapshot(box), box.placement.spec.image);
    const change = 'echo 1 > /same; touch -d @5 /same /';
    await box.text(change);
    const child = await childOf(t, box);
    const { image } = child.placement.spec;
    t.strictSame(await snapshot(box), image, 'the same files make the same layer');
    t.strictSame(await snapshot(child), image);
    await child.text(change);
    const grandchild = await childOf(t, child);
    t.equal(new Set(grandchild.placement.spec.image.layers).size, image.layers.length + 1);
    t.equal(await grandchild.text('cat /same; echo $KEPT $PWD'), '1\n1 /tmp');
    await grandchild.text('chmod 700 /');
    t.equal(await (await childOf(t, grandchild)).text('stat -c %a /'), '700', "the root's mode is a change");
  });

  await t.test(
    'it is of one instant, with what was written through a mapping, and the workload goes on',
    async (t) => {
      const box = await site.sandbox(t);
      const writer = `
import itertools, mmap, os
def mapped(name):
    file = os.open(name, os.O_RDWR | os.O_CREAT); os.ftruncate(file, 1 << 20)
    return mmap.mmap(file, 0)
first, last = mapped('/a'), mapped('/z')
open('/m', 'wb').write(bytes(8 << 20))
for count in itertools.count(1):
    first[500000:500008] = last[500000:500008] = count.to_bytes(8, 'little')
    if count == 2: open('/ready', 'w')`;
      box.start(exec(['python3', '-c', writer]));
      await box.text(gate('/ready'));
      const counts = async (of: Driver): Promise<number[]> =>
        (await of.text('for f in /a /z; do od -An -tu8 -j500000 -N8 $f; done')).split(/\s+/).map(Number);
      const [first, last] = await counts(await childOf(t, box));
      t.ok(last! >= 2 && [0, 1].includes(first! - last!), `${first} and ${last} are in step`);
      await until('the writer goes on', async () => (await counts(box))[0]! > first!);
    },
  );

  await t.test('a sandbox that has filled its diskMb, whose child begins with all of its own', async (t) => {
    const box = await site.sandbox(t, { diskMb: 16 });
    await box.text(`set -e; mkdir /w; ${GENERATIONS[0]}; cat /dev/zero > /w/full || true`);
    const seen = await describeFiles(box);
    const child = await site.sandbox(t, { image: await snapshot(box), diskMb: 16 });
    t.strictSame(await describeFiles(child), seen);
    t.ok(await child.holds('head -c 8M /dev/zero > /more'));
  });

  await t.test('a terabyte of holes, and a tree deeper than any path', async (t) => {
    const box = await site.sandbox(t);
    const descend = (levels: number, each: string, last: string): string[] => [
      ...['python3', '-c'],
      `import os\nfor _ in range(${levels}): ${each}; os.chdir('deep')\n${last}`,
    ];
    await box.text('truncate -s 1T /huge; echo middle | dd of=/huge bs=1G seek=500 conv=notrunc status=none');
    await box.text(descend(1500, "os.mkdir('deep')", "open('end', 'w').write('bottom')"));
    const child = await childOf(t, box);
    const middle = 'dd if=/huge iflag=skip_bytes skip=500G bs=7 count=1 status=none';
    t.equal(
      await child.text(`stat -c %s /huge; ${middle}; tail -c 2 /huge | od -An`),
      `${2 ** 40}\nmiddle\n 000000`,
    );
    t.equal(await child.text(descend(1500, 'pass', "print(open('end').read())")), 'bottom');

    await box.text(descend(4097, "os.makedirs('deep', exist_ok=True)", ''));
    const error = await errorOf(snapshot(box));
    t.match(error, { code: 'cannot-snapshot', blame: 'workload', message: /nest more than 4096 deep/ });
    await box.text('rm -r /deep');
    t.equal(
      await (await childOf(t, box)).text('ls -d /huge'),
      '/huge',
      'the sandbox works on, and can be packed',
    );
  });
}
