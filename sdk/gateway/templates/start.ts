// A template's start and ready commands. E2B restores a process from memory; here it starts in each new sandbox.
import { setTimeout as sleep } from 'node:timers/promises';
import { failure } from '../../../actors/protocol/errors.js';
import { shellQuoted } from '../../../actors/protocol/shell.js';
import type { Sandbox } from '../../client/sandbox.js';
import type { CommandResult } from '../../client/types.js';
import type { Template } from './catalog.js';

/** E2B's clients give a creation 60 s. */
const READY_WITHIN_MS = 50_000;
const PAUSE_FIRST_MS = 50;
const PAUSE_MAX_MS = 1000;
const CHARS_SHOWN = 2000;

/** E2B runs everything in a login shell. /etc/profile resets PATH, so the image's is put back in front. */
export function loginShell(script: string, env: Readonly<Record<string, string>>): string[] {
  const path = env.PATH ? `PATH=${shellQuoted(env.PATH)}:"$PATH"; ` : '';
  return ['/bin/bash', '-l', '-c', path + script];
}

/** The clients' `waitForPort` calls `ss`, which E2B adds to every template and few images have. */
function withoutSs(readyCommand: string): string {
  const [, port] = /^\[ -n "\$\(ss -Htuln sport = :(\d+)\)" \]$/.exec(readyCommand) ?? [];
  if (!port) return readyCommand;
  const hex = Number(port).toString(16).padStart(4, '0');
  return `grep -Eiqs ':${hex} 0+:0000 (0A|07) ' /proc/net/{tcp,udp}{,6}`;
}

function notReady(what: string, { stdout }: CommandResult): Error {
  const message = `${what}\n${stdout.slice(-CHARS_SHOWN)}`.trimEnd();
  return failure('build-failed', message, { details: { place: 'finalize' } });
}

/** Returns once the ready command has passed. Throws if it does not in time, or if the start command fails first. */
export async function startTemplate(
  box: Sandbox,
  { startCommand, readyCommand, env }: Pick<Template, 'startCommand' | 'readyCommand' | 'env'>,
  signal: AbortSignal | null = null,
): Promise<void> {
  const options = { mergeStderr: true, signal };
  const started = startCommand ? await box.spawn(loginShell(startCommand, env), options) : null;
  if (!readyCommand) return;
  const over = new AbortController();
  const stop = (): void => over.abort(signal?.reason);
  signal?.addEventListener('abort', stop);

  async function probe(command: string): Promise<void> {
    const deadlineMs = performance.now() + READY_WITHIN_MS;
    for (let pauseMs = PAUSE_FIRST_MS; ; pauseMs = Math.min(2 * pauseMs, PAUSE_MAX_MS)) {
      const timeoutMs = Math.max(PAUSE_MAX_MS, Math.ceil(deadlineMs - performance.now()));
      const result = await box.exec(loginShell(command, env), { ...options, timeoutMs, signal: over.signal });
      if (result.ok) return;
      if (performance.now() >= deadlineMs)
        throw notReady(
          `The template's ready command did not pass within ${READY_WITHIN_MS / 1000} s.`,
          result,
        );
      await sleep(pauseMs, null, { signal: over.signal });
    }
  }

  const ready = probe(withoutSs(readyCommand));
  const ended = started?.wait({ signal: over.signal }).then((result) => {
    if (!result.ok)
      throw notReady(`The template's start command failed (${result.exitCode ?? result.outcome}).`, result);
    // Clients make a Dockerfile's CMD a start command with "sleep 20". Often it is a shell, which ends at once.
    return /^sleep [\d.]+$/.test(readyCommand) ? undefined : ready;
  });
  try {
    await Promise.race([ready, ended ?? ready]);
  } finally {
    signal?.removeEventListener('abort', stop);
    stop();
  }
}
