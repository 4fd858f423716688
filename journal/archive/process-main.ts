// The search process. It has its own connection to NATS, and ends with its daemon or when nobody searches.
import { setPriority } from 'node:os';
import { SILENT, type Logger } from '../../actors/ports/world.js';
import { errorData, messageOf, RollboxError } from '../../actors/protocol/errors.js';
import type { Reply } from '../../actors/protocol/operations.js';
import { connectStore } from '../index.js';
import type { Question, Report, Setup } from './messages.js';
import { SearchIndex } from './search-index.js';

const IDLE_MS = 600_000;
const NICENESS = 5;

const report = (message: Report): void => void process.send?.(message);
const logAt =
  (level: 'warn' | 'error') =>
  (facts: Record<string, unknown>, text: string): void =>
    report({ type: 'log', level, facts, text });
const logger: Logger = { ...SILENT, warn: logAt('warn'), error: logAt('error') };

async function open({ path, node, connection }: Setup): Promise<SearchIndex> {
  const store = await connectStore({ ...connection, logger });
  try {
    return new SearchIndex(store, { path, node, logger });
  } catch (error) {
    await store.close();
    throw error;
  }
}

function serve(setup: Setup): void {
  let opening: Promise<SearchIndex> | null = null;
  let index: SearchIndex | null = null;
  const idle = setTimeout(() => (index?.busy ? idle.refresh() : process.exit(0)), IDLE_MS);

  async function answer({ project, operation, request }: Question): Promise<Reply<unknown>> {
    try {
      index = await (opening ??= open(setup));
      return { value: await index.ask(project, operation, request as never) };
    } catch (err) {
      if (!index) opening = null;
      if (err instanceof RollboxError) return { error: err.toJSON() };
      logger.error({ err }, 'the search index failed');
      const message = `The search index of node ${setup.node} failed: ${messageOf(err)}. If its disk has room, delete ${setup.path}, and it is built anew.`;
      return { error: errorData('internal', message) };
    }
  }

  process.on('message', (question: Question) => {
    idle.refresh();
    void answer(question).then((reply) => report({ type: 'reply', id: question.id, reply }));
  });
}

process.on('disconnect', () => process.exit(0));
process.once('message', serve);
try {
  setPriority(NICENESS);
} catch {
  // Refused only if the daemon is nicer still.
}
