// Makes what the npm package holds. npm runs it before it packs, and when it installs from a git URL.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('../..', import.meta.url));

// "npx rollbox" in a checkout runs this too, and needs only the build that is there.
if (process.env.npm_command !== 'exec' || !existsSync(join(root, 'dist/scripts/cli/main.js'))) {
  await import('./build.js');
  const { offerHostedClient } = await import('../../dist/scripts/setup/python.js');
  await offerHostedClient(root, console.error);
  execFileSync('tsc', ['--emitDeclarationOnly', '--noCheck'], { cwd: root, stdio: 'inherit' });
}
