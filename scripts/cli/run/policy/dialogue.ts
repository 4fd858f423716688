// What the model is told, and how its reply is read. Every word here is among the inputs of recorded turns, so a
// change makes the jobs of earlier releases diverge.
import { LIMITS } from '../../../../actors/protocol/limits.js';
import type { CommandRecord } from '../../command-record.js';

export const SYSTEM_PROMPT = `You solve tasks in a Linux shell. To run a command, reply with one code block:

\`\`\`bash
ls
\`\`\`

You will then see its output. When the task is done, reply without a code block.`;

const OUTPUT_CHARS = 4000;
const SHELLS = ['', 'bash', 'sh', 'shell', 'zsh'];

export type Move =
  | { readonly kind: 'run'; readonly command: string }
  | { readonly kind: 'correct'; readonly advice: string }
  | { readonly kind: 'finish' };

function correct(problem: string): Move {
  return { kind: 'correct', advice: `Nothing was run: ${problem}. Reply with one \`\`\`bash code block.` };
}

/** Null for a block that is never closed. As in Markdown, a longer fence can hold a shorter one. */
function* codeBlocks(text: string): Generator<{ language: string; code: string } | null> {
  let open: { indent: RegExp; fence: string; language: string; lines: string[] } | null = null;
  for (const line of text.split(/\r?\n/)) {
    const bare = line.trim();
    if (!open) {
      const at = line.indexOf('```');
      const [, fence, info = ''] = (at >= 0 && /^(`+)([^`]*)$/.exec(line.slice(at))) || [];
      if (!fence) continue;
      const indent = new RegExp(`^ {0,${bare.startsWith(fence) ? at : 0}}`);
      open = { indent, fence, language: info.trim().split(/\s/, 1).join('').toLowerCase(), lines: [] };
    } else if (bare.startsWith(open.fence) && !/[^`]/.test(bare)) {
      yield { language: open.language, code: open.lines.join('\n') };
      open = null;
    } else open.lines.push(line.replace(open.indent, ''));
  }
  if (open) yield null;
}

/** The first shell block is the command. `wasCut` says that the reply ran into the limit on tokens. */
export function moveOf(reply: string, wasCut: boolean): Move {
  // What a model drafts while it reasons is not what it chose. Some templates open the tag themselves.
  const isThinking = reply.trimStart().startsWith('<think>');
  const thoughtEnd = reply.indexOf('</think>');
  const text = thoughtEnd >= 0 ? reply.slice(thoughtEnd + '</think>'.length) : isThinking ? '' : reply;
  for (const block of codeBlocks(text)) {
    if (!block || !SHELLS.includes(block.language) || !block.code.trim()) continue;
    if (block.code.includes('\0')) return correct('the command holds a NUL character');
    if (Buffer.byteLength(block.code) > LIMITS.commandBytes) return correct('the command is too long');
    return { kind: 'run', command: block.code };
  }
  if (wasCut) return correct('your reply was too long and was cut off');
  return text.includes('```') ? correct('your reply has no complete shell code block') : { kind: 'finish' };
}

function shortened(output: string): string {
  const characters = [...output];
  if (characters.length <= OUTPUT_CHARS) return output;
  const [head, tail] = [characters.slice(0, OUTPUT_CHARS / 2), characters.slice(-OUTPUT_CHARS / 2)];
  return `${head.join('')}\n[the middle of the output is left out]\n${tail.join('')}`;
}

export function observationOf({ outcome, exitCode, signal, stdout, shellEnded }: CommandRecord): string {
  const end = {
    exited: `Exit code ${exitCode}.`,
    signaled: `Killed by ${signal}.`,
    'timed-out': 'Timed out.',
    'out-of-memory': 'Out of memory.',
  }[outcome];
  const shell = shellEnded ? ' The shell ended, and the next command gets a new one.' : '';
  return `${end}${shell} ${stdout ? `Output:\n${shortened(stdout)}` : 'No output.'}`;
}
