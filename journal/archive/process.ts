// The archive port of a real node: a process of its own, started by the first question.
import { fork, type ChildProcess } from 'node:child_process';
import type { Archive } from '../../actors/ports/archive.js';
import type { Logger } from '../../actors/ports/world.js';
import { errorData, valueIn } from '../../actors/protocol/errors.js';
import type { Reply } from '../../actors/protocol/operations.js';
import type { Question, Report, Setup } from './messages.js';

export function openArchive(setup: Setup, logger: Logger): Archive {
  const waiting = new Map<number, (reply: Reply<unknown>) => void>();
  let running: ChildProcess | null = null;
  let asked = 0;

  function start(): ChildProcess {
    const child = fork(new URL('./process-main.js', import.meta.url), {
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    const gone = (cause: unknown): void => {
      if (running !== child) return;
      running = null;
      child.kill('SIGKILL');
      if (cause !== 0) logger.warn({ cause: String(cause) }, 'the search process ended');
      const error = errorData('unavailable', "The node's search process ended. Its log says why. Try again.");
      for (const settle of waiting.values()) settle({ error });
    };
    child.on('error', gone).on('exit', (code, signal) => gone(code ?? signal));
    child.on('message', (report: Report) => {
      if (report.type === 'log') logger[report.level](report.facts, report.text);
      else waiting.get(report.id)?.(report.reply);
    });
    child.send(setup);
    logger.info({ searchPid: child.pid }, 'started the search process');
    return child;
  }

  return {
    async ask(project, operation, request) {
      const question: Question = { id: ++asked, project, operation, request };
      const reply = await new Promise<Reply<unknown>>((settle) => {
        waiting.set(question.id, settle);
        (running ??= start()).send(question);
      }).finally(() => waiting.delete(question.id));
      return valueIn(reply) as never;
    },
  };
}
