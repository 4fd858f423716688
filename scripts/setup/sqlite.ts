import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { runTool } from '../../backends/host/tools.js';

const folderOf = (root: string): string => join(root, 'node_modules/better-sqlite3');

/** In a process of its own: an addon built for another Node can crash the one that loads it. */
export function sqliteWorks(root: string): Promise<boolean> {
  const probe = 'new (require(process.argv[1]))(":memory:").exec("SELECT 1")';
  return runTool(process.execPath, ['--eval', probe, folderOf(root)]).then(
    () => true,
    () => false,
  );
}

export async function buildSqlite(root: string, say: (message: string) => void): Promise<void> {
  say('Compiling SQLite. This happens once, and takes about two minutes.');
  // With the headers that come with Node, the build downloads nothing.
  const prefix = dirname(dirname(process.execPath));
  const offline = existsSync(join(prefix, 'include/node/node.h'))
    ? [`npm_config_nodedir=${prefix}`, 'npm_config_build_from_source=true']
    : [];
  // Asked for by name, the script runs whatever npm's policy on install scripts is.
  await runTool('env', [`--chdir=${folderOf(root)}`, 'JOBS=max', ...offline, 'npm', 'run', 'install']);
  if (!(await sqliteWorks(root))) {
    throw new Error('better-sqlite3 was built but does not load. Delete node_modules and try again.');
  }
}
