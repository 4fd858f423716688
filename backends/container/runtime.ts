// The OCI runtime only starts a container. Nothing later goes through it, so a node may change it at any restart.
import { join } from 'node:path';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import type { Instruction } from '../host/launcher.js';
import { type ProgramOptions, type Programs, buildProgram } from '../host/programs.js';
import { runTool } from '../host/tools.js';
import { STAGE } from './stage.js';

const DEFAULT_RUNTIME = 'crun';

export interface Runtime {
  readonly kind: 'crun' | 'runc';
  /** A name on the PATH, or an absolute path. */
  readonly program: string;
  /** The first line of `--version`. */
  readonly version: string;
  /** For a runtime that takes no compiled filter: the program that loads it instead, and the filter. */
  readonly confine?: { readonly program: string; readonly filter: string };
}

const CHOICE = 'Give --oci-runtime crun or runc.';
const NO_GVISOR =
  "gVisor cannot run these containers: its processes are not the host's, so they cannot be put under the " +
  `sandbox's limits apart from their guest. ${CHOICE} For a kernel of its own, use the microvm backend.`;

/** Goes by what the program says it is. Refuses one that would leave out a part of the isolation. */
export async function identifyRuntime(program = DEFAULT_RUNTIME): Promise<Runtime> {
  const answer = await runTool(program, ['--version']).catch((error: unknown) => {
    const cause = messageOf(error).replace(/ "rollbox doctor".*/, '');
    throw failure('invalid', `The OCI runtime does not run: ${cause} Install it, or change --oci-runtime.`);
  });
  const version = answer.split('\n')[0] ?? '';
  const kind = /^(\S+) version /.exec(version)?.[1];
  if (kind === 'crun' || kind === 'runc') return { kind, program, version };
  if (kind === 'runsc') throw failure('unsupported', NO_GVISOR);
  throw failure('unsupported', `${program} is no OCI runtime that Rollbox knows how to confine. ${CHOICE}`);
}

export async function openRuntime(
  program: string | undefined,
  place: ProgramOptions,
  { seccomp }: Programs,
): Promise<Runtime> {
  const runtime = await identifyRuntime(program);
  if (runtime.kind === 'crun') return runtime;
  const confine = await buildProgram(place, { name: 'confine', owner: 'container/confine' });
  return { ...runtime, confine: { program: confine, filter: seccomp } };
}

/** The end of a launch, with so many descriptors open for the container. Cgroups are never the runtime's to make. */
export function becomeRuntime({ kind, program }: Runtime, descriptors: number): Instruction[] {
  const state = ['--root', join(STAGE.bundle, 'state')];
  const run = ['run', '--detach', '--no-new-keyring', `--preserve-fds=${descriptors}`, 'sandbox'];
  if (kind === 'crun') return [['exec', program, ...state, '--cgroup-manager=disabled', ...run]];
  // runc has no such switch. Told that it is rootless, it does without the cgroups that it cannot write.
  return [
    ['read-only', '/sys/fs/cgroup'],
    ['exec', program, ...state, '--rootless=true', ...run],
  ];
}
