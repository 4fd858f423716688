// `rollbox exec`.
import { failure } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Command, Process } from '../../sdk/index.js';
import { commandRecord } from './command-record.js';
import { signalExitCode } from './exit-codes.js';
import { printJson, say, write } from './print.js';
import { ENDING_SIGNALS, inTarget, type TargetFlags } from './target.js';

interface ExecFlags extends TargetFlags {
  readonly stdin?: boolean;
  readonly json?: boolean;
}

/** Commander drops the "--" from `operands`, so its place is found in `argv`. */
export function splitOperands(operands: string[], argv: string[]): { name?: string; command: Command } {
  const dashes = argv.indexOf('--');
  const wordCount = dashes < 0 ? operands.length : argv.length - dashes - 1;
  const names = operands.slice(0, operands.length - wordCount);
  const words = operands.slice(names.length);
  if (names.length > 1 || words.length === 0 || (dashes < 0 && words.length > 1)) {
    throw failure(
      'invalid',
      'Put "--" before the command, and at most a sandbox\'s name before that: rollbox exec scratch -- ls -l',
    );
  }
  return { name: names[0], command: words.length === 1 ? words.join('') : words };
}

/** The command gets our first signal, a second kills it, and a third leaves without waiting for the node. */
function forwardSignals(running: Process): void {
  // If the signal cannot be sent, the wait for the command fails too, and says why.
  const send = (signal: Parameters<Process['kill']>[0]): void => void running.kill(signal).catch(() => {});
  let count = 0;
  for (const signal of ENDING_SIGNALS) {
    process.on(signal, () => {
      if (++count > 2) process.exit(signalExitCode(signal));
      send(count === 1 ? signal : 'SIGKILL');
    });
  }
  process.stdout.once('error', () => send('SIGKILL'));
}

async function feed(running: Process): Promise<void> {
  for await (const chunk of process.stdin) await running.stdin.write(chunk as Buffer);
  await running.stdin.end();
}

export async function exec(operands: string[], flags: ExecFlags): Promise<void> {
  const { name, command } = splitOperands(operands, process.argv);
  const { user, cwd, env, timeout: timeoutMs, stdin: keepStdinOpen } = flags;
  await inTarget(name, flags, async (box) => {
    const outputBytesMax = LIMITS.outputBytes;
    const running = await box.spawn(command, { user, cwd, env, timeoutMs, keepStdinOpen, outputBytesMax });
    forwardSignals(running);
    const relay = async (): ReturnType<Process['wait']> => {
      if (!flags.json)
        for await (const { stream, data } of running.output()) await write(process[stream], data);
      return running.wait();
    };
    // A command may end without reading all of its input. Input that cannot be sent is a failure.
    const ended = relay();
    const result = await (keepStdinOpen ? Promise.race([ended, feed(running).then(() => ended)]) : ended);
    if (flags.json) printJson(commandRecord(result));
    else if (result.truncated) say(`rollbox: output past ${outputBytesMax / 2 ** 20} MiB lost its middle.`);
    return result;
  });
}
