import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** A folder that is removed with the test. */
export function scratchFolder(t: { teardown(work: () => void): void }): string {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-test-'));
  t.teardown(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
