// SQLite is an optional dependency, so that the client installs without a compiler. A node needs it.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { runTool, withLock } from '../../backends/host/tools.js';
import { SQLITE_PACKAGES, ensurePackages } from './packages.js';

type Say = (message: string) => void;

function sqliteFolder(): string {
  try {
    return dirname(createRequire(import.meta.url).resolve('better-sqlite3/package.json'));
  } catch {
    throw new Error(
      'A node needs better-sqlite3, which npm left out. Install Rollbox again with "npm install --ignore-scripts", and the node will compile it.',
    );
  }
}

/** In a process of its own: an addon built for another Node can crash the one that loads it. */
export function sqliteWorks(): Promise<boolean> {
  const probe = 'new (require(process.argv[1]))(":memory:").exec("SELECT 1")';
  return runTool(process.execPath, ['--eval', probe, sqliteFolder()]).then(
    () => true,
    () => false,
  );
}

export async function buildSqlite(say: Say): Promise<void> {
  say('Compiling SQLite. This happens once, and takes about two minutes.');
  // With the headers that come with Node, the build downloads nothing.
  const prefix = dirname(dirname(process.execPath));
  const offline = existsSync(join(prefix, 'include/node/node.h'))
    ? [`npm_config_nodedir=${prefix}`, 'npm_config_build_from_source=true']
    : [];
  // Asked for by name, the script runs whatever npm's policy on install scripts is.
  await runTool('env', [`--chdir=${sqliteFolder()}`, 'JOBS=max', ...offline, 'npm', 'run', 'install']);
  if (!(await sqliteWorks())) {
    throw new Error('better-sqlite3 was built but does not load. Delete node_modules and try again.');
  }
}

/** Compiles it if npm did not. */
export async function ensureSqlite(say: Say): Promise<void> {
  const folder = sqliteFolder();
  const isBuilt = (): boolean => existsSync(join(folder, 'build/Release/better_sqlite3.node'));
  if (isBuilt()) return;
  await ensurePackages(SQLITE_PACKAGES, say);
  await withLock(join(folder, 'building.lock'), async () => {
    if (!isBuilt()) await buildSqlite(say);
  });
}
