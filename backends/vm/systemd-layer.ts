// The files that make "base" a system that boots: Debian's systemd and D-Bus, and a few units.
//
// The packages are unpacked, not installed. That leaves base's users and package database as they are, so a snapshot
// of a full VM is as good in a container.
import { mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { withFreshLists } from '../host/apt.js';
import { runTool } from '../host/tools.js';

const PACKAGES = ['systemd', 'systemd-sysv', 'dbus'];
const UNITS = 'usr/lib/systemd/system';
/** On Debian these are links into /usr, and some packages still put files below them. */
const LINKED = ['bin', 'sbin', 'lib', 'lib64'];

/** Most of what they start writes to the root, empties /tmp or waits for udev, and all of it takes time. */
const UNWANTED = [
  ...['usr/share/doc', 'usr/share/man', 'usr/share/locale', 'usr/share/zsh', 'usr/share/bash-completion'],
  ...['usr/lib/systemd/system-generators', 'var', 'etc/init.d', 'etc/pam.d', 'etc/sysctl.d', 'etc/profile.d'],
];

const consoleUnit = (device: string, terminal: string): string => `[Unit]
Description=Root's shell on ${device}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=-/bin/bash --login
Environment=HOME=/root USER=root SHELL=/bin/bash LANG=C.UTF-8 TERM=${terminal}
TTYPath=/dev/${device}
StandardInput=tty-force
Restart=always
KillMode=process
OOMPolicy=continue
IgnoreSIGPIPE=no
SendSIGHUP=yes
`;

const FILES: Readonly<Record<string, string>> = {
  [`${UNITS}/rollbox-screen.service`]: consoleUnit('tty1', 'linux'),
  [`${UNITS}/rollbox-serial.service`]: consoleUnit('ttyS0', 'dumb'),
  // systemd's own socket refuses the commands' PID namespace. With that out of the way, its tools use the bus.
  [`${UNITS}/rollbox-ready.service`]: `[Unit]
Description=Tell Rollbox that the consoles take input
After=rollbox-screen.service rollbox-serial.service

[Service]
Type=oneshot
ExecStart=/bin/mv /run/systemd/private /run/rollbox-ready
StandardOutput=null
RemainAfterExit=yes
`,
  // The stock bus wants a user of its own.
  [`${UNITS}/dbus.service.d/rollbox.conf`]: `[Service]
ExecStart=
ExecStart=/usr/bin/dbus-daemon --config-file=/usr/share/dbus-1/rollbox.conf --address=systemd: --nofork --nopidfile --systemd-activation --syslog-only
`,
  'usr/share/dbus-1/rollbox.conf': `<busconfig>
  <include>system.conf</include>
  <user>root</user>
</busconfig>
`,
  'usr/lib/systemd/journald.conf.d/rollbox.conf': '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\n',
};

/** The bus and the journal start when they are first used. */
const WANTED: Readonly<Record<string, readonly string[]>> = {
  'sockets.target': ['dbus.socket', 'systemd-journald.socket', 'systemd-journald-dev-log.socket'],
  'multi-user.target': ['rollbox-screen', 'rollbox-serial', 'rollbox-ready'].map((name) => `${name}.service`),
};

/** Base enables apt's timers and others, which would write to the root and take dpkg's lock in mid-rollout. */
const MASKED = ['timers.target'];

export const SYSTEMD_RECIPE = JSON.stringify([PACKAGES, UNWANTED, FILES, WANTED, MASKED]);

/** Downloads what the packages in `status` lack. The host's own packages and cache stay as they are. */
async function download(status: string, archives: string): Promise<string[]> {
  await mkdir(join(archives, 'partial'), { recursive: true });
  const settings = [`Dir::State::status=${status}`, `Dir::Cache::archives=${archives}`, 'Acquire::Retries=3'];
  const apart = ['Dir::Cache::pkgcache=', 'Dir::Cache::srcpkgcache=', 'Debug::NoLocking=1'];
  const options = [...settings, ...apart].flatMap((setting) => ['-o', setting]);
  const fetch = (): Promise<string> =>
    runTool('apt-get', [
      ...options,
      'install',
      '--yes',
      '--download-only',
      '--no-install-recommends',
      ...PACKAGES,
    ]);
  await withFreshLists(fetch);
  return (await readdir(archives))
    .filter((name) => name.endsWith('.deb'))
    .map((name) => join(archives, name));
}

async function addUnits(root: string): Promise<void> {
  await mkdir(join(root, UNITS), { recursive: true });
  const wants = (await readdir(join(root, UNITS))).filter((name) => name.endsWith('.wants'));
  for (const path of [...UNWANTED, ...wants.map((name) => join(UNITS, name))])
    await rm(join(root, path), { recursive: true, force: true });
  for (const [path, text] of Object.entries(FILES)) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), text);
  }
  for (const [target, units] of Object.entries(WANTED)) {
    await mkdir(join(root, UNITS, `${target}.wants`));
    for (const unit of units) await symlink(`../${unit}`, join(root, UNITS, `${target}.wants`, unit));
  }
  for (const unit of MASKED) {
    await rm(join(root, UNITS, unit));
    await symlink('/dev/null', join(root, UNITS, unit));
  }
  // Each boot makes one, so that the children of a fork differ.
  await mkdir(join(root, 'etc'), { recursive: true });
  await symlink('/run/machine-id', join(root, 'etc/machine-id'));
  await runTool('chmod', ['-R', 'go+rX', root]);
}

/** Fills the new folder `root`. `status` is a copy of base's package database. */
export async function makeSystemdFiles(root: string, status: string, scratch: string): Promise<void> {
  for (const name of LINKED) {
    await mkdir(join(root, 'usr', name), { recursive: true });
    await symlink(`usr/${name}`, join(root, name));
  }
  const unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"';
  for (const archive of await download(status, join(scratch, 'archives')))
    await runTool('bash', ['-o', 'pipefail', '-c', unpack, archive, root]);
  for (const name of LINKED) await rm(join(root, name));
  await addUnits(root);
}
