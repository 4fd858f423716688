import { closeSync, fstatSync, openSync, renameSync, writeSync } from 'node:fs';

const LOG_BYTES_MAX = 16 * 1024 * 1024;

/**
 * A destination for pino that keeps two files, `path` and the older `path.1`, of about `bytesMax` each.
 * It writes at once, so the lines before a crash are there.
 */
export function boundedLogFile(path: string, bytesMax = LOG_BYTES_MAX): { write(line: string): void } {
  let descriptor: number | null = null;
  return {
    write(line) {
      try {
        descriptor ??= openSync(path, 'a', 0o600);
        writeSync(descriptor, line);
        if (fstatSync(descriptor).size < bytesMax) return;
        closeSync(descriptor);
        descriptor = null;
        renameSync(path, `${path}.1`);
      } catch {
        // A full disk must not end the daemon, and there is nowhere left to report it.
      }
    },
  };
}
