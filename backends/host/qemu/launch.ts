// The start of one confined QEMU, as instructions for the launcher.
import { join } from 'node:path';
import { GATE } from '../../network/addresses.js';
import type { Instruction } from '../launcher.js';
import type { LayerDevice } from '../layer-mounts.js';
import type { HostTraits, SandboxCgroups } from '../sandbox-cgroups.js';
import { OUTLET } from './migration.js';
import type { Grant, MachinePlan } from './plan.js';
import { socketFile } from './sockets.js';
import type { Toolkit } from './toolkit.js';

const FIRST_FD = 3;
/** QEMU's own code, buffers, translations and page tables. */
const OVERHEAD_MB = 512;
const THREADS_MAX = 256;

const SANDBOX = 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny';
/** A machine that ends itself stays, stopped, so that any later daemon can tell that from a kill. */
const ARGS = [
  ...['-nodefaults', '-no-user-config', '-display', 'none', '-S', '-name', 'rollbox,debug-threads=on'],
  ...['-sandbox', SANDBOX, '-action', 'shutdown=pause,panic=pause', '-mon', 'qmp,mode=control'],
];

export interface Launch {
  readonly toolkit: Toolkit;
  readonly plan: MachinePlan;
  readonly folder: string;
  readonly cgroups: SandboxCgroups;
  readonly host: HostTraits;
  /** The plan's layers, by digest. */
  readonly layers: ReadonlyMap<string, LayerDevice & { readonly folder: string }>;
  readonly from: Saved | null;
}

/** Paths start from the machine's folder. */
export interface Saved {
  readonly state: string;
  /** What `Machine.savePages` wrote, to be laid over the base of the plan's memory. */
  readonly pages?: string;
}

export const socketsOf = (plan: MachinePlan): string[] => ['qmp', ...plan.sockets];
export const stateDescriptor = (plan: MachinePlan): number => FIRST_FD + socketsOf(plan).length;
export const layersOf = ({ files }: MachinePlan): string[] => [
  ...new Set(files.flatMap(({ layer }) => layer ?? [])),
];

function grantWords({ name, access, path, layer }: Grant, layers: Launch['layers']): string[] {
  const mounted = layer ? layers.get(layer)! : null;
  const source = path === null ? `/dev/${mounted!.device}` : join(mounted?.folder ?? '', path);
  return [access === 'write' ? 'write' : 'read', source, `/${access === 'base' ? 'base' : 'vm'}/${name}`];
}

export function launchInstructions({
  toolkit,
  plan,
  folder,
  cgroups,
  host,
  layers,
  from,
}: Launch): Instruction[] {
  const files: Grant[] = [
    { name: 'preload.so', access: 'read', path: toolkit.preload },
    { name: OUTLET, access: 'read', path: OUTLET },
    ...plan.files,
  ];
  if (from?.pages) files.push({ name: `${plan.memory!.name}.pages`, access: 'base', path: from.pages });
  const limits = {
    cpus: plan.cores + 1,
    memoryMb: Math.ceil(plan.memoryMb * 1.01) + OVERHEAD_MB,
    processesMax: plan.cores + THREADS_MAX,
  };
  const sockets = socketsOf(plan);
  const tapDescriptor = stateDescriptor(plan) + (from ? 1 : 0);
  const [program, ...words] = [...(plan.wrapper ?? []), toolkit.keeper];
  return [
    ...cgroups.enterAsGuest(),
    ...cgroups.makeWorkload(limits, host),
    ...(plan.priority === 'best-effort' ? [['own-cores'] as const] : []),
    ['enter', folder],
    ...sockets.map((name): Instruction => ['listen', socketFile(name)]),
    ...(from ? [['open-read', from.state] as const] : []),
    ...(plan.gate === undefined ? [] : [['open-tap', plan.gate, GATE.device] as const]),
    [
      ...(['exec', program!, ...words, 'run', 'file-bytes', String(plan.fileBytesMax)] as const),
      ...files.flatMap((file) => grantWords(file, layers)),
      ...(plan.accelerator === 'kvm' ? ['write', '/dev/kvm', '/dev/kvm'] : []),
      ...cgroups.joinFiles.flatMap((file) => ['join', file]),
      ...['--', toolkit.qemu, ...ARGS],
      ...sockets.flatMap((name, index) => [
        '-chardev',
        `socket,id=${name},fd=${FIRST_FD + index},server=on,wait=off`,
      ]),
      ...(from ? ['-incoming', 'defer'] : []),
      ...(plan.gate === undefined ? [] : ['-netdev', `tap,id=${GATE.device},fd=${tapDescriptor}`]),
      ...plan.args,
    ],
  ];
}
