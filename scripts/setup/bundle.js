// The page of `rollbox ui`, as the few files that its server hands out.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

export const PAGE_FOLDER = 'scripts/ui/page';

function noticeOf(folder) {
  const { name, version } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  return `${name} ${version}\n\n${readFileSync(join(folder, 'LICENSE'), 'utf8').trim()}\n`;
}

/** Gives `{ path, text }` for each, and writes nothing. */
export async function bundlePage(root) {
  const outdir = join(root, 'dist/scripts/ui/assets');
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: ['main.tsx', 'main.css', 'index.html', 'icon.svg'].map((file) =>
      join(root, PAGE_FOLDER, file),
    ),
    loader: { '.html': 'copy', '.svg': 'copy' },
    outdir,
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
    banner: { js: '/* The licences of the libraries in this file are in licenses.txt. */' },
    metafile: true,
    write: false,
  });
  const libraries = new Set(
    Object.keys(metafile.inputs).flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []),
  );
  const notices = [...libraries].sort().map((folder) => noticeOf(join(root, folder)));
  return [...outputFiles, { path: join(outdir, 'licenses.txt'), text: notices.join('\n---\n\n') }];
}
