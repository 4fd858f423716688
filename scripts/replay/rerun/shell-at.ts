// `rollbox replay --shell-at`. The persistent shell has no terminal, so it writes its state down for one that has.
import { failure } from '../../../actors/protocol/errors.js';
import type { Branch, TerminalOptions } from '../../../sdk/index.js';
import { commandExitCode } from '../../cli/exit-codes.js';
import { say } from '../../cli/print.js';
import { useTerminal } from '../../cli/shell.js';
import { Timeline } from '../timeline.js';
import { sayDoubts, withScratch, type RerunFlags, type Scratch } from './scratch.js';

/** In memory, and so no part of the sandbox's files. */
const STATE_FILE = '/dev/shm/.rollbox-shell';
const SAVE_TIMEOUT_MS = 30_000;

/** They describe the shell itself, or are the terminal's to set. */
const OWN_VARIABLES =
  'BASH*|COMP_*|EPOCH*|HIST*|PS[0-4]|PROMPT_COMMAND|FUNCNAME|GROUPS|DIRSTACK|LINENO|PIPESTATUS|RANDOM|SRANDOM|' +
  'SECONDS|SHELLOPTS|SHLVL|UID|EUID|PPID|TERM|LINES|COLUMNS|_|__rollbox*';

/** Builtins only, since the workload may have changed PATH. It prints the shell's program if that is bash. */
const SAVE_STATE = `(
  \\command set +eux
  {
    if \\command test -n "$BASH_VERSION"; then
      \\command shopt -p | while IFS= \\command read -r __rollbox_line; do \\command echo "$__rollbox_line 2>/dev/null"; done
      \\command compgen -v | while IFS= \\command read -r __rollbox_name; do
        case $__rollbox_name in ${OWN_VARIABLES}) ;; *) \\command declare -p "$__rollbox_name";; esac
      done
      \\command declare -f
      \\command alias -p
    else
      \\command echo '__rollbox_terminal=$TERM __rollbox_prompt=$PS1'
      \\command set
      \\command export -p
      \\command echo 'TERM=$__rollbox_terminal PS1=$__rollbox_prompt PS2="> "'
    fi
    \\command echo "\\\\command umask $(\\command umask)"
    \\command echo '\\command cd -- "$__rollbox_folder"; \\command unset __rollbox_folder'
  } >|${STATE_FILE} || exit
  \\command printf '%s\\0%s\\0' "\${BASH_VERSION:+$BASH}" "$PWD"
)`;

/** How to start a shell with the persistent one's state. Nothing, where it has none or cannot give it. */
async function inheritedShell({ client, signal }: Scratch, branch: Branch): Promise<TerminalOptions> {
  const { created, steps, running } = new Timeline(await client.trajectory(branch.name, { signal }));
  if (!created?.spec.shellInit && !steps.some(({ action }) => action.kind === 'shell')) return {};
  const without = (why: string): TerminalOptions => {
    say(`Note: the persistent shell ${why}, so its folder and variables are not carried over.`);
    return {};
  };
  if (running.some(({ action }) => action.kind === 'shell')) return without('is still running a step');
  const saved = await branch.shell(SAVE_STATE, { timeoutMs: SAVE_TIMEOUT_MS, signal });
  const [bash, folder] = saved.stdout.split('\0');
  if (!saved.ok || folder === undefined) return without(`could not save its state (${saved.stderr.trim()})`);
  const env = { __rollbox_folder: folder };
  if (bash) return { command: [bash, '--rcfile', STATE_FILE, '-i'], env };
  return { command: ['sh', '-i'], env: { ...env, ENV: STATE_FILE } };
}

export async function shellAt(name: string, at: number, flags: RerunFlags): Promise<void> {
  if (!process.stdin.isTTY)
    throw failure('invalid', '--shell-at needs a terminal. From a program, use client.branch().');
  await withScratch(name, flags, async (scratch) => {
    const branch = await scratch.branch({ at, ifDifferent: 'continue' });
    sayDoubts(branch);
    const shell = await inheritedShell(scratch, branch);
    scratch.signal.throwIfAborted();
    const moment = at === 0 ? 'before its first step' : `after step ${at}`;
    say(`A copy of ${JSON.stringify(name)} ${moment}. It is removed when you leave, by exit or Ctrl-].`);
    process.exitCode = commandExitCode(await useTerminal(branch, shell));
  });
}
