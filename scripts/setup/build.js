// Compiles every TypeScript file, tests included, into dist/. It checks no types: `npm run typecheck` does.
import { existsSync, mkdirSync, readFileSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { PAGE_FOLDER, bundlePage } from './bundle.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
const dist = join(root, 'dist');
const filesUnder = (folder) =>
  existsSync(folder) ? readdirSync(folder, { recursive: true }).map((file) => join(folder, file)) : [];
/** TypeScript, and the JavaScript that has declarations so that TypeScript can import it. */
const isSource = (file) =>
  file.endsWith('.js') ? existsSync(file.replace(/js$/, 'd.ts')) : /(?<!\.d)\.ts$/.test(file);

const compiling = build({
  entryPoints: ['actors', 'journal', 'backends', 'sdk', 'sim', 'scripts']
    .flatMap((folder) => filesUnder(join(root, folder)))
    .filter((file) => isSource(file) && !file.startsWith(join(root, PAGE_FOLDER, '/'))),
  outdir: dist,
  outbase: root,
  platform: 'node',
  format: 'esm',
  target: 'node20',
  write: false,
});
const [compiled, page] = await Promise.all([compiling, bundlePage(root)]);
const outputFiles = [...compiled.outputFiles, ...page];

// A node may be running from dist/, so each file is replaced whole, and only if it changed.
for (const { path, text } of outputFiles) {
  if (existsSync(path) && readFileSync(path, 'utf8') === text) continue;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.new`, text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  renameSync(`${path}.new`, path);
}
const built = new Set(outputFiles.map(({ path }) => path));
for (const file of filesUnder(dist)) {
  if (/\.(js|d\.ts)$/.test(file) && !built.has(file.replace(/d\.ts$/, 'js'))) rmSync(file);
}
