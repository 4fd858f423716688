// The entry of `npm test`, `npm start` and `npm run bench`. It runs in a fresh clone, so it and what it imports
// before the build are plain JavaScript with no dependency.
import { fileURLToPath } from 'node:url';
import { ensureDependencies } from './dependencies.js';
import { assertSuitable } from './machine.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const [task, ...args] = process.argv.slice(2);

try {
  assertSuitable();
  ensureDependencies(root);
  await import('./build.js');
  const { runTask } = await import('../../dist/scripts/setup/tasks.js');
  process.exitCode = await runTask(root, task, args);
} catch (error) {
  console.error(`Set-up failed. ${error.message}`);
  process.exit(1);
}
