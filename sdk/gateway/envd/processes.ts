// E2B's service `process.Process`: commands and terminals.
import { z } from 'zod';
import type { ActionOf } from '../../../actors/protocol/actions.js';
import type { StepAccepted } from '../../../actors/protocol/events.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { Routes } from '../exchange.js';
import { Fault } from './faults.js';
import { ENVD_LIMITS } from './limits.js';
import { follow } from './process-events.js';
import {
  findRunning,
  findStarted,
  idOf,
  pidOf,
  processKey,
  runningProcesses,
  selector,
  tagOf,
} from './process-table.js';
import { clientStream, serverStream, unary, type Stream } from './rpc.js';
import type { Session } from './session.js';

const base64 = z
  .string()
  .refine((text) => !/[^\w+/=-]/.test(text), 'must be base64')
  .transform((text) => Buffer.from(text, 'base64'));
// Protocol buffers leave a 0 out.
const side = z.int().min(0).max(10_000).default(0);
const pty = z.object({ size: z.object({ cols: side, rows: side }).nullish() });
const input = z
  .object({ stdin: base64.nullish(), pty: base64.nullish() })
  .refine((given) => !given.stdin !== !given.pty, 'needs either stdin or pty');
const selected = z.object({ process: selector });

const startRequest = z.object({
  process: z.object({
    cmd: z.string().min(1),
    args: z.array(z.string()).nullish(),
    envs: z.record(z.string(), z.string()).nullish(),
    cwd: z.string().nullish(),
  }),
  pty: pty.nullish(),
  tag: z.string().max(ENVD_LIMITS.tagChars).nullish(),
  stdin: z.boolean().nullish(),
});
const inputEvent = z.object({ start: selected.nullish(), data: z.object({ input }).nullish() });

const sizeOf = ({ size }: z.infer<typeof pty>): { columns: number; rows: number } => ({
  columns: size?.cols || 80,
  rows: size?.rows || 24,
});

async function start(session: Session, request: z.infer<typeof startRequest>, stream: Stream): Promise<void> {
  const { box, user, signal } = session;
  const { cmd, args, envs, cwd } = request.process;
  const command = [cmd, ...(args ?? [])];
  const options = {
    key: processKey(session, request.tag ?? ''),
    user,
    env: envs,
    cwd: cwd ? (/^(\/|~$|~\/)/.test(cwd) ? cwd : `~/${cwd}`) : null,
    timeoutMs: stream.timeoutMs,
    outputBytesMax: LIMITS.outputBytes,
    signal,
  };
  // Clients from before the flag expect stdin to be open.
  const { step } = await (request.pty
    ? box.terminal({ ...options, command, ...sizeOf(request.pty) })
    : box.spawn(command, { ...options, keepStdinOpen: request.stdin ?? true }));
  await follow(session, { step, onTerminal: Boolean(request.pty) }, stream);
}

function described(step: StepAccepted): object {
  const { command, env, cwd } = step.action as ActionOf<'spawn' | 'terminal'>;
  const [cmd, ...args] = typeof command === 'string' ? ['bash', '-c', command] : (command ?? ['bash', '-i']);
  const config = { cmd, args, envs: env ?? {}, cwd: cwd ?? undefined };
  return { pid: pidOf(idOf(step)), tag: tagOf(step), config };
}

/** Keys go as steps too: unlike typing at an offset, that is safe from several gateways at once. */
async function feed(
  { box, signal }: Session,
  step: StepAccepted,
  given: z.infer<typeof input>,
): Promise<void> {
  const { action } = step;
  if (given.pty && action.kind !== 'terminal')
    throw new Fault('invalid_argument', 'This process has no terminal.');
  if (given.stdin && !(action.kind === 'spawn' && action.keepStdinOpen)) {
    const advice =
      action.kind === 'terminal' ? 'Send keys to its terminal' : 'Start it with the option "stdin"';
    throw new Fault('invalid_argument', `The stdin of this process is not open. ${advice}.`);
  }
  await box.process(step.number).stdin.write((given.stdin ?? given.pty)!, { signal });
}

export const PROCESS_ROUTES: Routes = {
  'POST /process.Process/Start': serverStream(startRequest, start),

  'POST /process.Process/Connect': serverStream(selected, async (session, { process }, stream) =>
    follow(session, await findStarted(session, process), stream),
  ),

  'POST /process.Process/List': unary(z.object({}), async (session) => ({
    processes: (await runningProcesses(session, null)).map(described),
  })),

  'POST /process.Process/SendInput': unary(selected.extend({ input }), async (session, request) => {
    await feed(session, await findRunning(session, request.process), request.input);
    return {};
  }),

  'POST /process.Process/StreamInput': clientStream(inputEvent, async (session, events) => {
    let process: z.infer<typeof selector> | undefined;
    for await (const event of events) {
      process = event.start?.process ?? process;
      if (!process) throw new Fault('invalid_argument', 'The first message must be "start".');
      // Every time, so that input for a process that has ended is not dropped unnoticed.
      const step = await findRunning(session, process);
      if (event.data) await feed(session, step, event.data.input);
    }
    return {};
  }),

  'POST /process.Process/CloseStdin': unary(selected, async (session, { process }) => {
    const { number, action } = await findRunning(session, process);
    if (action.kind === 'terminal')
      throw new Fault('invalid_argument', 'A terminal has no stdin to close. Send it Ctrl+D.');
    await session.box.process(number).stdin.end({ signal: session.signal });
    return {};
  }),

  'POST /process.Process/SendSignal': unary(
    selected.extend({ signal: z.literal(['SIGNAL_SIGKILL', 'SIGNAL_SIGTERM', 9, 15]) }),
    async (session, request) => {
      const { box, steps, signal } = session;
      const { number } = await findRunning(session, request.process);
      const kills = request.signal === 'SIGNAL_SIGKILL' || request.signal === 9;
      await box.process(number).kill(kills ? 'SIGKILL' : 'SIGTERM', { signal });
      // So that the caller's next list no longer has it.
      if (kills) await steps.wait(number, signal);
      return {};
    },
  ),

  'POST /process.Process/Update': unary(selected.extend({ pty: pty.nullish() }), async (session, request) => {
    const { number } = await findRunning(session, request.process);
    if (request.pty)
      await session.steps.ask('terminal', { step: number, size: sizeOf(request.pty) }, session.signal);
    return {};
  }),
};
