// The rows that every run of the tests holds virtual machines to. The long tests run all of them.
import type { Choice } from './contract.js';
import { type Changes, type Driver, Site } from './driver.js';
import { SHELL_INIT } from './shell-rows.js';

/** These cross the serial channel, the machine's cgroups and its mounts, and leave their sandbox fit for the next. */
export const SHARED_CORE = {
  shell: ['state lasts', "a syntax error is the shell's own", 'new secrets reach'],
  commands: ['exec: output is exact', 'exec: stdin is closed', 'a command starts with default signals'],
  background: ['a signal reaches', 'kill-all leaves no process', 'a terminal has a size'],
  files: ['an interrupted write', 'a write keeps mode'],
  adoption: ['a running command is joined', 'stdin and writes go on', 'a read that was cut short'],
} satisfies Choice;

/** For a backend whose sandboxes start quickly. */
export const CORE = {
  ...SHARED_CORE,
  commands: [...SHARED_CORE.commands, "shell: the image's user, folder and PATH"],
  disk: ['64 MiB written to /dev/shm/'],
  wrecking: ['kill -9 -1', 'the guest is closed', 'overwriting /bin/bash'],
} satisfies Choice;

/** Gives every row the same sandbox, which lasts as long as `owner`. */
export class SharedSite extends Site {
  #box: Promise<Driver> | undefined;

  constructor(
    backend: Site['backend'],
    private readonly owner: Parameters<Site['sandbox']>[0],
  ) {
    super(backend);
  }

  override async sandbox(_: unknown, { shellInit = SHELL_INIT, ...others }: Changes = {}): Promise<Driver> {
    if (shellInit !== SHELL_INIT || Object.keys(others).length > 0)
      throw new Error('This row needs a sandbox of its own.');
    return (this.#box ??= super.sandbox(this.owner, { shellInit }));
  }
}
