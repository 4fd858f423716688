// Programs whose streams the import works with.
import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';

const COMPLAINT_CHARS = 2000;

export interface Child {
  readonly process: ChildProcess;
  /** Never rejects. `code` is null if it was killed or could not start. */
  readonly ended: Promise<{ code: number | null; complaint: string }>;
}

/** Its stderr must be a pipe. */
export function start(
  program: string,
  args: readonly string[],
  stdio: StdioOptions = 'pipe',
  cwd?: string,
): Child {
  const child = spawn(program, args, { stdio, cwd });
  let complaint = '';
  child.stderr!.setEncoding('utf8').on('data', (text: string) => {
    complaint = (complaint + text).slice(-COMPLAINT_CHARS);
  });
  const ended: Child['ended'] = new Promise((resolve) => {
    child.on('error', (error) => {
      resolve({ code: null, complaint: `${program} did not start (${error.message}). Is it installed?` });
    });
    child.on('close', (code, signal) => {
      resolve({ code, complaint: complaint.trim() || `${program} ended with ${signal ?? code}` });
    });
  });
  return { process: child, ended };
}
