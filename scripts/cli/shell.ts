// `rollbox shell`.
import { failure } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { CommandResult, Sandbox, Terminal, TerminalOptions } from '../../sdk/index.js';
import { signalExitCode } from './exit-codes.js';
import { write } from './print.js';
import { ENDING_SIGNALS, inTarget, type TargetFlags } from './target.js';

/** Ctrl-], as in telnet. In raw mode Ctrl-C belongs to the sandbox. */
const HANG_UP_KEY = 0x1d;

function windowSize(): { columns: number; rows: number } {
  return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

function connectKeyboard(terminal: Terminal): void {
  // What breaks these calls breaks the wait for the shell too, which says why.
  const ignore = (): void => {};
  let hangUps = 0;
  const hangUp = (): void => {
    if (++hangUps > 2) process.exit(signalExitCode('SIGHUP'));
    terminal.kill(hangUps === 1 ? 'SIGHUP' : 'SIGKILL').catch(ignore);
  };
  for (const signal of ENDING_SIGNALS) process.on(signal, hangUp);

  process.stdout.on('resize', () => void terminal.resize(windowSize()).catch(ignore));
  process.stdin.on('error', hangUp).on('data', (keys: Buffer) => {
    if (keys.includes(HANG_UP_KEY)) hangUp();
    else terminal.write(keys).catch(ignore);
  });
}

/** Joins our terminal to a new one in the sandbox, until its process ends. */
export async function useTerminal(box: Sandbox, options: TerminalOptions): Promise<CommandResult> {
  const env = { TERM: process.env.TERM ?? 'xterm', ...options.env };
  const outputBytesMax = LIMITS.outputBytes;
  const terminal = await box.terminal({ ...options, env, outputBytesMax, ...windowSize() });
  process.stdin.setRawMode(true);
  try {
    connectKeyboard(terminal);
    for await (const { data } of terminal.output()) await write(process.stdout, data);
    return await terminal.wait();
  } finally {
    process.stdin.setRawMode(false).pause();
  }
}

export async function shell(name: string | undefined, flags: TargetFlags): Promise<void> {
  if (!process.stdin.isTTY) {
    throw failure('invalid', 'A shell needs a terminal. To pipe a script in: rollbox exec -i NAME -- bash');
  }
  const { user, cwd, timeout: timeoutMs } = flags;
  await inTarget(name, flags, (box) => useTerminal(box, { user, cwd, env: flags.env, timeoutMs }));
}
