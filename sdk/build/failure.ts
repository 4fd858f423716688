// A step that fails is the caller's error: the commands are theirs, and no model is being scored.
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { CommandResult } from '../client/types.js';
import type { Step } from './recipe.js';

const LINES_SHOWN = 20;
const CHARS_SHOWN = 4000;
/** What the usual package managers and download tools print when there is no network. */
const OFFLINE =
  /could(n't| not) resolve|unable to resolve|failure (resolving|in name resolution)|name or service not known|network is unreachable|EAI_AGAIN|ENOTFOUND|no such host|dial (tcp|udp)|bad address|dns (lookup )?error|UnknownHost|unable to locate package|temporary error \(try again/i;

function endingOf({ outcome, exitCode, signal }: CommandResult): string {
  if (outcome === 'timed-out') return 'timed out (see --timeout, or timeoutMs)';
  if (outcome === 'out-of-memory') return 'ran out of memory (see --memory, or memoryMb)';
  return outcome === 'exited' ? `ended with exit code ${exitCode}` : `was killed by ${signal}`;
}

export function shortText({ text }: Step): string {
  return text.length > 120 ? `${text.slice(0, 117)}...` : text;
}

export function commandFailure(step: Step, result: CommandResult): RollboxError {
  const { outcome, exitCode, signal, stdout } = result;
  const output = stdout.slice(-CHARS_SHOWN).trimEnd().split('\n').slice(-LINES_SHOWN).join('\n');
  const lines = [`${step.place}: ${shortText(step)}: it ${endingOf(result)}.`];
  if (output !== '') lines.push(output.replace(/^/gm, '  | '));
  if (step.work?.kind === 'run' && OFFLINE.test(stdout)) {
    lines.push(
      'A build has no network but what it is given. Allow the hosts with --network, or COPY what the step needs.',
    );
  }
  const details = { place: step.place, outcome, exitCode, signal, output };
  return failure('build-failed', lines.join('\n'), { details });
}

export function workloadFailure(step: Step, { code, message }: RollboxError): RollboxError {
  const details = { place: step.place, cause: code };
  return failure('build-failed', `${step.place}: ${shortText(step)}: ${message}`, { details });
}
