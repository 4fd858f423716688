// The agent of a full VM: program/ here, with all of a microVM's init but its main.c.
import { readdirSync } from 'node:fs';
import { chmod, copyFile, mkdir, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { PACKER } from '../guest/machine/initramfs.js';
import { BACKENDS, type ProgramOptions, buildProgram, buildPrograms, compile } from '../host/programs.js';

const INIT = 'guest/machine/program';
const PROGRAMS = 'usr/local/lib/rollbox';
const UNIT = 'rollbox-guest.service';

const SERVICE = `[Unit]
Description=Rollbox guest

[Service]
ExecStartPre=-modprobe virtio_console
ExecStart=/${PROGRAMS}/agent /${PROGRAMS}/guest
LimitNOFILE=65536
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
`;

export function buildAgent(options: ProgramOptions): Promise<string> {
  const includes = readdirSync(join(BACKENDS, INIT))
    .filter((file) => file !== 'main.c')
    .sort()
    .map((file) => join(INIT, file));
  const shared = includes.filter((file) => file.endsWith('.c')).map((file) => join(BACKENDS, file));
  const make = (sources: string[], output: string): Promise<unknown> =>
    compile(['-DFULL_VM', ...sources, ...shared], output);
  return buildProgram(options, { name: 'agent', owner: 'vm', includes, links: PACKER, make });
}

/** Puts the guest below `root`, as a service that systemd starts. Gives the files' paths from there. */
export async function installGuest(options: ProgramOptions, root: string): Promise<string[]> {
  const [agent, { guest }] = await Promise.all([buildAgent(options), buildPrograms(options)]);
  const copy = (from: string) => (path: string) => copyFile(from, path).then(() => chmod(path, 0o755));
  const files: Record<string, (path: string) => Promise<void>> = {
    [`${PROGRAMS}/agent`]: copy(agent),
    [`${PROGRAMS}/guest`]: copy(guest),
    [`etc/systemd/system/${UNIT}`]: (path) => writeFile(path, SERVICE, { mode: 0o644 }),
    [`etc/systemd/system/multi-user.target.wants/${UNIT}`]: (path) => symlink(`../${UNIT}`, path),
  };
  for (const [name, make] of Object.entries(files)) {
    const path = join(root, name);
    await mkdir(dirname(path), { recursive: true, mode: 0o755 });
    await rm(path, { force: true });
    await make(path);
  }
  return Object.keys(files);
}
