import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export interface Ran {
  readonly code: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a compiled file, named from dist/, outside the test's process: tap's hooks slow every promise down. */
export function runNode(file: string, words: readonly string[], env = {}): Promise<Ran> {
  const path = fileURLToPath(new URL(`../../${file}`, import.meta.url));
  const options = { maxBuffer: 2 ** 28, env: { ...process.env, NODE_OPTIONS: '', ...env } };
  return new Promise((resolve) => {
    execFile(process.execPath, [path, ...words], options, (error, stdout, stderr) =>
      resolve({ code: error ? Number(error.code ?? -1) : 0, stdout, stderr }),
    );
  });
}

export function sim(...words: string[]): Promise<Ran> {
  return runNode('scripts/cli/main.js', ['sim', ...words]);
}
