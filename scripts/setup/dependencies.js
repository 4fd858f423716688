import { spawnSync } from 'node:child_process';
import { existsSync, lstatSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));

/** The folders under node_modules that do not hold what the lock file names. */
export function staleDependencies(root) {
  return Object.entries(readJson(join(root, 'package-lock.json')).packages)
    .filter(([folder, { version, optional, devOptional }]) => {
      if (folder === '') return false;
      const manifest = join(root, folder, 'package.json');
      const isNeeded = (!optional && !devOptional) || folder === 'node_modules/better-sqlite3';
      return existsSync(manifest) ? readJson(manifest).version !== version : isNeeded;
    })
    .map(([folder]) => folder);
}

/** Runs no package's install script. Only SQLite needs one, and sqlite.ts runs it once there is a compiler. */
export function ensureDependencies(root) {
  const stale = staleDependencies(root);
  if (stale.length === 0) return;
  if (lstatSync(join(root, 'node_modules'), { throwIfNoEntry: false })?.isSymbolicLink()) {
    throw new Error(`node_modules is a link, and ${stale[0]} is out of date. Run "npm ci" where it points.`);
  }
  console.error('Installing npm packages.');
  const flags = ['--ignore-scripts', '--include=dev', '--no-audit', '--no-fund', '--loglevel=error'];
  const { status, error } = spawnSync('npm', ['ci', ...flags], { cwd: root, stdio: ['ignore', 2, 2] });
  if (status !== 0) throw new Error(`"npm ci" failed: ${error?.message ?? 'see its output above'}.`);
}
