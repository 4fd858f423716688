// Starting a hosted loop, or finding the one that runs. A trainer may die between any two lines here, and two may
// run them at once: each line can be repeated, and the steps are keyed, on a handle that fences nobody.
import { sha256 } from '../../actors/protocol/codec.js';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import { ROLLBOX_URL_INSIDE } from '../../actors/protocol/network.js';
import type { Client } from './client.js';
import { HOSTED, type HostPlan, type Program } from './hosted-options.js';
import { type HostPorts, HostedRollout, deleteProjectOf, projectNameOf } from './hosted.js';
import { outgoing } from './payloads.js';
import { Sandbox } from './sandbox.js';
import { planStep } from './steps.js';
import type { OpenOptions } from './types.js';

const LOOP_KEY = 'loop';
const CLIENT_PATH = '/tmp/hosted/client.zip';
const PROGRAM_FOLDER = '/tmp/hosted/program';
const OPENINGS_MAX = 8;

interface Found {
  readonly sandbox: SandboxInfo;
  /** The number of the loop's step, once it has been accepted. */
  readonly step: number | null;
  /** It has no step that a hosted rollout would not have. */
  readonly isHost: boolean;
}

async function find(client: Client, name: string, signal: AbortSignal | null): Promise<Found | null> {
  try {
    const { sandbox, events } = await client.trajectory(name, { signal });
    const steps = events.filter((event) => event.type === 'step-accepted');
    const step = steps.find(({ key }) => key === LOOP_KEY)?.number ?? null;
    return { sandbox, step, isHost: steps.length === 0 || steps[0]?.key === 'program' };
  } catch (error) {
    if (hasCode(error, 'not-found')) return null;
    throw error;
  }
}

/** Another trainer that opens it at the same moment only makes this one try again. */
async function open(client: Client, options: OpenOptions): Promise<Sandbox> {
  for (let tries = 1; ; tries++) {
    try {
      return await client.sandbox(tries === 1 ? options : { ...options, ifExists: 'resume' });
    } catch (error) {
      if (!hasCode(error, 'superseded') || tries === OPENINGS_MAX) throw error;
    }
  }
}

function compare(box: Sandbox, program: Program, signal: AbortSignal | null): Promise<unknown> {
  return box.remember('program', () => Object.keys(program.files).sort(), { inputs: program, signal });
}

async function start(
  ports: HostPorts,
  { name, labels, secrets, ifExists }: HostPlan,
  program: Program,
  zip: Uint8Array,
  signal: AbortSignal | null,
): Promise<HostedRollout> {
  const { client } = ports;
  const network = { allow: ['rollbox', ...(program.allow ?? [])] };
  const options = { ...program.sandbox, name, labels, network, idleTimeoutMs: HOSTED.idleTimeoutMs, signal };
  const { resumed } = await open(client, { ...options, ifExists });
  const box = await client.attach(name, { signal });
  await compare(box, program, signal);

  const timeoutMs = program.timeoutMs ?? HOSTED.timeoutMs;
  const expiresInMs = timeoutMs + HOSTED.graceMs;
  const project = await client.projects.create(projectNameOf(box), {
    quota: program.quota,
    allow: program.tasksAllow ?? [],
    expiresInMs,
    signal,
  });
  const { token } = await client.credentials.issue({ project: project.id, expiresInMs, signal });
  // The project is named after the sandbox's id, so its credential can only come with a second opening.
  await open(client, { ...options, secrets: { ...secrets, ROLLBOX_TOKEN: token } });

  await Promise.all([
    box.files.write(CLIENT_PATH, zip, { key: `client-${sha256(zip).slice(0, 16)}`, signal }),
    ...Object.entries(program.files).map(([path, data]) =>
      box.files.write(`${PROGRAM_FOLDER}/${path}`, data, {
        key: `file-${sha256(path).slice(0, 16)}`,
        signal,
      }),
    ),
  ]);
  const request = JSON.stringify({ entry: program.entry ?? 'agent:main', input: program.input });
  const { payload, upload } = outgoing(Buffer.from(request), 'input of host');
  // Not a background process: a sandbox that has only those is idle, and may be paused or expire.
  const action = {
    ...{ kind: 'exec', command: ['python3', '-u', CLIENT_PATH], stdin: payload, cwd: PROGRAM_FOLDER },
    ...{
      env: { ROLLBOX_URL: program.sandbox.env?.ROLLBOX_URL ?? ROLLBOX_URL_INSIDE },
      timeoutMs,
      outputBytesMax: HOSTED.outputBytesMax,
    },
  };
  const plan = { ...planStep('host', action, { key: LOOP_KEY, signal }, upload), prompt: true };
  const step = await Sandbox.stepsOf(box).run(plan, ({ number }) => number);
  return new HostedRollout(ports, box, step, resumed);
}

export async function host(
  ports: HostPorts,
  plan: HostPlan,
  signal: AbortSignal | null,
): Promise<HostedRollout> {
  const { client } = ports;
  const { name, program } = plan;
  const found = await find(client, name, signal);
  const ifExists = plan.ifExists ?? 'resume';
  if (found && ifExists === 'resume') {
    if (!found.isHost)
      throw failure('invalid', `"${name}" is a sandbox, but no hosted rollout. Use another name.`);
    if (found.step !== null) {
      const box = await client.attach(name, { signal });
      if (program) await compare(box, program, signal);
      return new HostedRollout(ports, box, found.step, true);
    }
  }
  if (!program)
    throw failure('not-found', `No loop has been started as "${name}". Give "files" to start one.`);
  const zip = await ports.pythonClient();
  // A host that expired before its loop began has run nothing, so nothing would run twice.
  const restarts = ifExists === 'restart' || (ifExists === 'resume' && found?.sandbox.status === 'expired');
  if (found && restarts) await deleteProjectOf(ports, found.sandbox, signal);
  return start(ports, { ...plan, ifExists: restarts ? 'restart' : ifExists }, program, zip, signal);
}
