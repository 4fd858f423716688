// `npm run bench`. docs/benchmarks.md has the methods.
import { spawnSync } from 'node:child_process';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { fileURLToPath } from 'node:url';
import { Command, InvalidArgumentError } from 'commander';
import { messageOf } from '../../actors/protocol/errors.js';
import { print, printJson, say } from '../cli/print.js';
import { duration, memory, whole } from '../cli/values.js';
import { mainOnTemporaryNode, type TemporaryNode } from '../node/temporary-node.js';
import { measureCalls, type CallSizes } from './calls/calls.js';
import { measureFastForward, type ForwardSizes } from './floors/fast-forward.js';
import { measureSteps, type StepSizes } from './floors/steps.js';
import { measureSustained, type SustainedSizes } from './floors/sustained.js';
import { measureFirstCommand, type ColdSizes } from './images/first-command.js';
import { measureFork, type ForkSizes } from './images/fork.js';
import { measureWorkspaces, type WorkspaceSizes } from './images/workspaces.js';
import { measureMicrovms, type MicrovmSizes } from './microvms/crowd.js';
import { measureReturn, measureSharing, type MemorySizes } from './microvms/memory.js';
import { measureCpuClasses } from './overcommit/cpu-classes.js';
import { gatherCrowd, measureCapacity, measureDensity, type Crowd } from './overcommit/density.js';
import { reportTable, type Report } from './overcommit/figures.js';
import { measurePause, type PauseSizes } from './overcommit/pause.js';
import { measureRecovery } from './overcommit/recovery.js';
import { measureSqueeze, type SqueezeSizes } from './overcommit/squeeze.js';
import { measurePage } from './page.js';
import { measurePython, type PythonSizes } from './python.js';
import type { Sizes } from './samples.js';
import { measureSearch } from './search.js';
import { measureSoak, type SoakSizes } from './soak/soak.js';
import { measureSpeed } from './speed.js';

/** In the order in which they run. */
const PARTS = [
  'speed',
  'sustained',
  'steps',
  'fast-forward',
  'capacity',
  'calls',
  'python',
  'cpu',
  'pause',
  'squeeze',
  'density',
  'recovery',
  'cold',
  'workspaces',
  'fork',
  'search',
  'microvms',
  'vm-sharing',
  'vm-return',
  'page',
  'soak',
] as const;
type Part = (typeof PARTS)[number];
/** The soak runs only when it is named. */
const USUAL: readonly Part[] = PARTS.filter((part) => part !== 'soak');

/** Podman has 2,048 locks, one for each container. */
const BURST_MAX = 2000;

interface Options
  extends
    Sizes,
    SustainedSizes,
    StepSizes,
    ForwardSizes,
    CallSizes,
    PythonSizes,
    PauseSizes,
    SqueezeSizes,
    ColdSizes,
    WorkspaceSizes,
    ForkSizes,
    MicrovmSizes,
    MemorySizes,
    SoakSizes {
  readonly only?: readonly Part[];
  readonly json?: boolean;
  readonly capacity: number;
  readonly containers: number;
  readonly idle?: number;
  readonly steps: number;
  readonly cpuRuns: number;
  readonly trajectories: number;
  readonly pageSteps: number;
}

function partsNamed(text: string, earlier: readonly Part[] = []): Part[] {
  const named = text.split(',').map((name) => PARTS.find((part) => part === name));
  if (named.every((part) => part !== undefined)) return [...earlier, ...named];
  throw new InvalidArgumentError(`Give one or more of ${PARTS.join(', ')}.`);
}

// prettier-ignore
const { only = USUAL, json, ...sizes } = new Command('npm run bench --')
  .description('Measures Rollbox on this machine. A missed target is printed, and is not an error.')
  .option('--only <parts>', `some of ${PARTS.join(', ')}; may be repeated`, partsNamed)
  .option('--json', 'print JSON')
  .optionsGroup('speed:')
  .option('--creates <count>', 'creations with a first command, one by one', whole(1), 100)
  .option('--execs <count>', 'commands in a running sandbox, one by one', whole(1, 50_000), 200)
  .option('--burst <count>', 'creations at once, all kept alive', whole(1, BURST_MAX), 1000)
  .option('--podman-concurrency <count>', "commands at once in Podman's burst", whole(1), 2 * availableParallelism())
  .optionsGroup('sustained, steps, fast-forward and capacity:')
  .option('--alive <count>', 'creations by Rollbox and by bare crun, all kept alive', whole(1, 10_000), 3200)
  .option('--podman-alive <count>', 'the same by Podman', whole(1, BURST_MAX), 1000)
  .option('--step-sandboxes <count>', 'sandboxes that run commands at once', whole(1, 4000), 500)
  .option('--step-count <count>', 'commands in all of them together', whole(1, 1_000_000), 10_000)
  .option('--forward-steps <count>', 'of the shorter rollout; the longer has ten times as many', whole(1, 5000), 1000)
  .option('--forward-rounds <count>', 'times that each is fast-forwarded', whole(1, 1000), 11)
  .option('--capacity <count>', 'idle containers alive at once', whole(2, 20_000), 6000)
  .optionsGroup('calls:')
  .option('--humaneval <file>', "HumanEval's JSONL file", fileURLToPath(new URL('../../../../shared/data/humaneval.jsonl', import.meta.url)))
  .option('--call-concurrency <count>', 'programs at once, on every side', whole(1, 1000), availableParallelism())
  .option('--call-rounds <count>', 'times that calls and python3 each judge them all', whole(1, 100), 5)
  .option('--calls <count>', 'calls over which growth is measured', whole(1), 10_000)
  .optionsGroup('python:')
  .option('--rollouts <count>', 'at once, from one process', whole(1, 4000), 1000)
  .option('--turns <count>', 'of each: a remembered sample and a command', whole(1, 10_000), 20)
  .optionsGroup('cpu:')
  .option('--cpu-runs <count>', 'runs of the job in each setting', whole(1, 10_000), 40)
  .optionsGroup('pause:')
  .option('--pause-sandboxes <count>', 'sandboxes of the job', whole(2, 2000), 50)
  .option('--pause-memory <size>', 'what each holds, as in 100MiB', memory, 100)
  .optionsGroup('squeeze:')
  .option('--squeeze-memory <size>', "the node's, as in 2048MiB; the rollouts hold three times that", memory, 2048)
  .option('--squeeze-rollouts <count>', 'rollouts that share it', whole(6, 2000), 48)
  .option('--squeeze-turns <count>', 'times that each goes over all its memory', whole(1, 255), 1)
  .optionsGroup('density and recovery:')
  .option('--containers <count>', 'containers alive at once', whole(2, 20_000), 3200)
  .option('--idle <duration>', 'how long the idle daemon is watched (default: 10s)', duration)
  .option('--steps <count>', 'steps of each before the daemon is killed', whole(1, 10_000), 100)
  .optionsGroup('cold, workspaces and fork:')
  .option('--bandwidth <count>', 'of the store, the registry and the archives, in MiB a second', whole(1, 100_000), 120)
  .option('--latency <duration>', 'added to each request to them, as in 1ms', duration, 1)
  .option('--image-size <size>', 'of the cold image, base included, as in 2048MiB', memory, 2048)
  .option('--workspaces <count>', 'workspaces in the burst, with three sandboxes each', whole(1, 500), 30)
  .option('--workspace-size <size>', 'of each, as in 128MiB', memory, 128)
  .option('--fork-children <count>', 'sandboxes in each group', whole(1, 256), 16)
  .option('--fork-rounds <count>', 'groups of each kind that are timed', whole(1, 1000), 11)
  .optionsGroup('search:')
  .option('--trajectories <count>', 'in the index; it is measured at a tenth of them too', whole(10, 1_000_000), 100_000)
  .optionsGroup('microvms, vm-sharing and vm-return:')
  .option('--microvms <count>', 'microVMs alive at once', whole(1, 5000), 200)
  .option('--vm-starts <count>', 'starts with a first command, one by one', whole(1, 1000), 11)
  .option('--vm-readers <count>', 'microVMs that read the same files, or that free memory', whole(1, 500), 20)
  .option('--vm-read <size>', 'what each reads or frees, as in 100MiB', memory, 100)
  .optionsGroup('page:')
  .option('--page-steps <count>', 'of the rollout that is scrolled', whole(1000, 100_000), 10_000)
  .optionsGroup('soak, which runs only when named:')
  .option('--soak-time <duration>', 'how long it goes on (default: 30m)', duration)
  .option('--soak-vms <count>', 'full VMs, spread over that time', whole(0, 1000), 4)
  .parse()
  .opts<Options>();

const needsPodman = only.find((part) => ['speed', 'sustained', 'calls', 'cold'].includes(part));
const podman = needsPodman ? spawnSync('podman', ['--version'], { encoding: 'utf8' }) : null;
if (podman && podman.status !== 0) {
  say(
    `"${needsPodman}" compares with Podman, which does not run here. Install it (apt-get install podman), or see --only.`,
  );
  process.exit(1);
}
const machine = {
  cpu: cpus()[0]?.model ?? 'unknown',
  cores: availableParallelism(),
  memoryGib: Math.round(totalmem() / 2 ** 30),
  kernel: release(),
  node: process.version,
  podman: podman?.stdout.trim() ?? null,
};

/** Made once, for density and recovery. */
let crowd: Promise<Crowd> | null = null;

/** For a part that starts a node on a store of its own. */
async function withoutNode(node: TemporaryNode, work: () => Promise<Report>): Promise<Report> {
  await node.clear();
  return work().finally(() => node.release());
}

async function reportOf(part: Exclude<Part, 'speed'>, node: TemporaryNode): Promise<Report> {
  if (part === 'sustained') return measureSustained(node, sizes);
  if (part === 'steps') return measureSteps(node, sizes);
  if (part === 'fast-forward') return measureFastForward(node, sizes);
  if (part === 'capacity') return measureCapacity(node, sizes.capacity);
  if (part === 'calls') return measureCalls(node, sizes);
  if (part === 'python') return measurePython(node, sizes);
  if (part === 'cpu') return measureCpuClasses(node, sizes.cpuRuns);
  if (part === 'pause') return measurePause(node, sizes);
  if (part === 'squeeze') return measureSqueeze(node, sizes);
  if (part === 'page') return measurePage(node, sizes.pageSteps);
  if (part === 'search') return measureSearch(node, sizes.trajectories);
  if (part === 'cold') return withoutNode(node, () => measureFirstCommand(node, sizes));
  if (part === 'workspaces') return withoutNode(node, () => measureWorkspaces(node, sizes));
  if (part === 'fork') return withoutNode(node, () => measureFork(node, sizes));
  if (part === 'soak') return withoutNode(node, () => measureSoak(node, sizes));
  if (part === 'microvms') return measureMicrovms(node, sizes);
  if (part === 'vm-sharing') return measureSharing(node, sizes);
  if (part === 'vm-return') return measureReturn(node, sizes);
  const gathered = await (crowd ??= gatherCrowd(node, sizes.containers));
  if (part === 'density') return measureDensity(node, gathered, sizes.idle ?? 10_000);
  return measureRecovery(node, gathered.boxes, sizes.steps);
}

async function measure(part: Part, node: TemporaryNode): Promise<{ data: object; text: string }> {
  if (part === 'speed') return measureSpeed(node, sizes);
  const report = await reportOf(part, node);
  return { data: report, text: reportTable(part, report) };
}

await mainOnTemporaryNode(null, async (node) => {
  const { cpu, cores, memoryGib, kernel } = machine;
  const facts = [
    `${cores} cores of ${cpu}`,
    `${memoryGib} GiB`,
    `Linux ${kernel}`,
    `Node ${machine.node}`,
    machine.podman,
  ];
  if (!json) print(facts.filter(Boolean).join(', '));
  const results: Partial<Record<Part, object>> = {};
  for (const part of PARTS.filter((name) => only.includes(name))) {
    say(`Measuring ${part}, at ${Math.round(process.uptime())} s.`);
    try {
      const { data, text } = await measure(part, node);
      results[part] = data;
      if (!json) print(`\n${text}\n`);
    } catch (error) {
      if (node.signal.aborted) return;
      // The other parts are still worth their minutes.
      say(`rollbox: "${part}" failed. ${messageOf(error)}`);
      results[part] = { error: messageOf(error) };
      process.exitCode = 1;
    }
  }
  if (json) printJson({ machine, sizes, ...results });
});
