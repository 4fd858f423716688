#!/usr/bin/env node
import { CommanderError } from 'commander';
import { RollboxError } from '../../actors/protocol/errors.js';
import { EXIT } from './exit-codes.js';
import { say } from './print.js';
import { createProgram } from './program.js';

// A reader such as `head` may leave early. The command still has its cleaning up to do.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error: NodeJS.ErrnoException) => {
    if (!['EPIPE', 'EIO'].includes(error.code ?? '')) throw error;
  });
}

function report(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
  // A system error names its path and its cause. Anything else is a fault of ours, and its stack helps.
  const expected = error instanceof RollboxError || (error instanceof Error && 'syscall' in error);
  say(`rollbox: ${expected ? error.message : ((error as Error).stack ?? String(error))}`);
  return error instanceof RollboxError && error.blame === 'caller' ? EXIT.usage : EXIT.failure;
}

const program = createProgram();
try {
  await program.parseAsync();
} catch (error) {
  const code = report(error);
  const relaysExitCode = ['exec', 'shell'].includes(program.args[0] ?? '');
  process.exitCode = relaysExitCode && code !== EXIT.ok ? EXIT.notRun : code;
  // As for diff(1), 1 means only that the two differ.
  if (program.args[0] === 'diff' && code !== EXIT.ok) process.exitCode = EXIT.usage;
}

// Requests that were abandoned may still hold timers, so end once the output has left.
await Promise.all([process.stdout, process.stderr].map((to) => new Promise((done) => to.write('', done))));
process.exit();
