// Watching a folder. A watcher is a background step, and holds its own events until some gateway collects them.
import { z } from 'zod';
import type { Process } from '../../client/process.js';
import type { Routes } from '../exchange.js';
import { entry } from './entries.js';
import { Fault } from './faults.js';
import { cutShort, parseLine, runTool, tidy, TOOL_OPTIONS, toolCommand, ToolFault } from './file-tool.js';
import { anyPath } from './filesystem.js';
import { openSteps, WATCHER_KEY } from './process-table.js';
import { serverStream, unary } from './rpc.js';
import type { Session } from './session.js';

/** Nobody reads far back in a watcher's output, and all that it keeps goes into the journal. */
const OUTPUT_BYTES_MAX = 8 * 1024 * 1024;

const watchRequest = z.object({
  path: anyPath,
  recursive: z.boolean().nullish(),
  includeEntry: z.boolean().nullish(),
});
const ready = z.object({ type: z.literal('ready') });
const change = z.object({
  type: z
    .enum(['create', 'write', 'remove', 'rename', 'chmod'])
    .transform((type) => `EVENT_TYPE_${type.toUpperCase()}`),
  name: z.string(),
  entry: entry.optional(),
});
const named = z.object({ watcherId: z.string() });

async function* linesOf(watcher: Process, signal: AbortSignal): AsyncGenerator<string, never> {
  let [rest, offset] = ['', 0];
  for await (const chunk of watcher.output({ signal })) {
    if (chunk.stream !== 'stdout') continue;
    if (chunk.offset > offset || rest.length > OUTPUT_BYTES_MAX)
      throw new Fault('failed_precondition', 'Changes came faster than they were read, and some were lost.');
    offset += chunk.data.length;
    const lines = (rest + chunk.text).split('\n');
    rest = lines.pop()!;
    yield* lines;
  }
  const result = await watcher.wait({ signal });
  if (result.outcome === 'timed-out') throw new Fault('deadline_exceeded', 'The time for watching is over.');
  throw cutShort('watch', result);
}

/** Not abandoned with the request, since only its caller knows to end it. */
function startWatcher(
  session: Session,
  { path, recursive, includeEntry }: z.infer<typeof watchRequest>,
  mailbox: string | null,
  timeoutMs: number | null,
): Promise<Process> {
  const words = [
    'watch',
    tidy(session, path),
    recursive ? 'tree' : 'folder',
    includeEntry ? 'entries' : 'names',
  ];
  return session.box.spawn(toolCommand(session, mailbox ? [...words, mailbox] : words), {
    ...TOOL_OPTIONS,
    key: WATCHER_KEY + (mailbox ?? session.steps.link.random.id()),
    outputBytesMax: OUTPUT_BYTES_MAX,
    timeoutMs,
  });
}

/** In a paused sandbox it is left to its time-out, as the kill would wake the sandbox. */
async function endWatcher({ steps }: Session, watcher: Process): Promise<void> {
  const running = await steps.ask('processes', { step: watcher.step }, null);
  if (running.steps.length === 0) return;
  if ((await steps.ask('find', {}, null)).sandbox.status === 'running') await watcher.kill();
}

const noWatcher = (): Fault => new Fault('not_found', 'There is no such watcher. It may have been stopped.');

function watcherNamed({ box }: Session, id: string): { watcher: Process; mailbox: string } {
  const [, step, mailbox] = /^([1-9]\d{0,8})-([\w-]{1,64})$/.exec(id) ?? [];
  if (!step || !mailbox) throw noWatcher();
  return { watcher: box.process(Number(step)), mailbox };
}

const runs = async (session: Session, watcher: Process, mailbox: string): Promise<boolean> =>
  (await openSteps(session, watcher.step)).at(0)?.key === WATCHER_KEY + mailbox;

export const WATCHER_ROUTES: Routes = {
  'POST /filesystem.Filesystem/WatchDir': serverStream(watchRequest, async (session, request, stream) => {
    const watcher = await startWatcher(session, request, null, stream.timeoutMs);
    try {
      const lines = linesOf(watcher, session.signal);
      parseLine(ready, 'watch', (await lines.next()).value);
      await stream.send({ start: {} });
      stream.keepAlive({ keepalive: {} });
      for await (const line of lines) await stream.send({ filesystem: parseLine(change, 'watch', line) });
    } finally {
      await endWatcher(session, watcher);
    }
  }),

  'POST /filesystem.Filesystem/CreateWatcher': unary(watchRequest, async (session, request) => {
    const mailbox = session.steps.link.random.id();
    const watcher = await startWatcher(session, request, mailbox, null);
    try {
      parseLine(ready, 'watch', (await linesOf(watcher, session.signal).next()).value);
    } catch (error) {
      await endWatcher(session, watcher);
      throw error;
    }
    return { watcherId: `${watcher.step}-${mailbox}` };
  }),

  'POST /filesystem.Filesystem/GetWatcherEvents': unary(named, async (session, { watcherId }) => {
    const { watcher, mailbox } = watcherNamed(session, watcherId);
    try {
      return { events: await runTool(session, change, 'collect', mailbox) };
    } catch (error) {
      if (!(error instanceof ToolFault && error.errno === 'ECONNREFUSED')) throw error;
      const message = `Watcher ${watcherId} is not running: it was stopped, or changes came faster than they were taken. Step ${watcher.step} of the sandbox says which.`;
      throw new Fault('not_found', message);
    }
  }),

  'POST /filesystem.Filesystem/RemoveWatcher': unary(named, async (session, { watcherId }) => {
    const { watcher, mailbox } = watcherNamed(session, watcherId);
    if (!(await runs(session, watcher, mailbox))) throw noWatcher();
    await watcher.kill();
    await session.steps.wait(watcher.step, session.signal);
    return {};
  }),
};
