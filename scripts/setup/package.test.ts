import { execFile } from 'node:child_process';
import {
  cpSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  realpathSync,
  renameSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import t from 'tap';
import { CHECKOUT, TestNode } from '../testing/test-node.js';

const run = promisify(execFile);
const manifest = JSON.parse(readFileSync(join(CHECKOUT, 'package.json'), 'utf8'));
const declared = { ...manifest.dependencies, ...manifest.optionalDependencies };

const filesUnder = (folder: string): string[] =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((file) =>
    statSync(join(folder, file)).isFile(),
  );

/** What `npm install` would make of the package, without a registry or a compiler. Development packages stay out. */
async function install(project: string): Promise<string> {
  await run('npm', ['pack', '--ignore-scripts=false', '--offline', '--pack-destination', project], {
    cwd: CHECKOUT,
  });
  await run('tar', ['--extract', '--file', `${manifest.name}-${manifest.version}.tgz`], { cwd: project });
  for (const name of [...Object.keys(declared), '@types/node']) {
    const link = join(project, 'node_modules', name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(realpathSync(join(CHECKOUT, 'node_modules', name)), link);
  }
  const installed = join(project, 'node_modules', manifest.name);
  renameSync(join(project, 'package'), installed);
  return installed;
}

const WORKER = `import { connect, type CommandResult } from 'rollbox';
const client = await connect();
const box = await client.sandbox({ name: 'installed' });
const result: CommandResult = await box.exec('echo $((6 * 7))');
// @ts-expect-error The types are real: a result has no such field.
result.nonsense;
const files = { 'agent.py': 'def main(client, number): return number + 1' };
const { value } = await (await client.host({ name: 'hosted', files, input: 42 })).wait<number>();
console.log(result.stdout.trim(), value);
await client.close();
`;

await t.test('the package works outside the checkout', async (t) => {
  const node = new TestNode(t);
  const installed = await install(node.folder);
  const shipped = filesUnder(installed);
  t.same(
    shipped.filter((file) => /\.test\.|(^|\/)testing\/|^sdk\/python\/|\.pyc$|(?<!\.d)\.tsx?$/.test(file)),
    [],
    'it has no tests or sources',
  );

  const assets = ['backends', 'sdk', 'sim', 'scripts']
    .flatMap((folder) => filesUnder(join(CHECKOUT, folder)).map((file) => join(folder, file)))
    .filter((file) => !/\.ts$|\/testing\/|^sdk\/python\/|^scripts\/(setup|ui\/page)\/|\/\./.test(file));
  t.same(
    assets.filter((file) => !shipped.includes(file)),
    [],
    'it has every file that is read at run time',
  );

  const page = join(installed, 'dist/scripts/ui/assets');
  t.same(filesUnder(page).sort(), ['icon.svg', 'index.html', 'licenses.txt', 'main.css', 'main.js']);
  t.match(readFileSync(join(page, 'licenses.txt'), 'utf8'), /^preact [\d.]+\n\n.*MIT/m);

  const bare = new Set(
    shipped
      .filter((file) => /^dist\/(?!sdk\/examples\/).*\.js$/.test(file))
      .flatMap((file) => [
        ...readFileSync(join(installed, file), 'utf8').matchAll(
          /^(?:import|\}).* from "((?:@[\w-]+\/)?[\w-]+)["/]/gm,
        ),
      ])
      .map(([, name]) => name),
  );
  t.ok(bare.has('xstate'));
  t.same(
    [...bare].filter((name) => name !== manifest.name && !(name in declared)),
    [],
    'it imports only what it declares',
  );

  // The image is borrowed. The C programs must be built from the package's own sources.
  const store = join(node.folder, 'store');
  cpSync(join(node.env.ROLLBOX_STORE!, 'images'), join(store, 'images'), { recursive: true });
  symlinkSync(join(node.env.ROLLBOX_STORE!, 'layers'), join(store, 'layers'));
  node.env.ROLLBOX_STORE = store;

  async function succeed(program: string, ...args: string[]): Promise<string> {
    const { code, stdout, stderr } = await node.launch(program, args).ended;
    if (code !== 0) throw new Error(`${program} ${args.join(' ')} ended with ${code}:\n${stderr}${stdout}`);
    return stdout;
  }
  const rollbox = join(installed, manifest.bin.rollbox);
  await succeed(rollbox, 'up');
  t.match(readFileSync(`/proc/${node.file.pid}/cmdline`, 'utf8'), installed, 'the daemon is the package’s');

  writeFileSync(
    join(node.folder, 'tasks.jsonl'),
    JSON.stringify({ name: 'a', steps: ['touch /made'], verify: 'test -e /made' }),
  );
  await succeed(rollbox, 'run', 'tasks.jsonl', '--job', 'j', '--out', 'results.jsonl');
  t.match(JSON.parse(readFileSync(join(node.folder, 'results.jsonl'), 'utf8')), {
    name: 'a',
    status: 'passed',
  });

  writeFileSync(join(node.folder, 'worker.mts'), WORKER);
  const tsc = join(CHECKOUT, 'node_modules/typescript/bin/tsc');
  await succeed(
    process.execPath,
    tsc,
    '--strict',
    '--skipLibCheck',
    '--module',
    'nodenext',
    '--target',
    'es2022',
    'worker.mts',
  );
  t.equal(await succeed(process.execPath, 'worker.mjs'), '42 43\n');
  await succeed(rollbox, 'down');

  mkdirSync(join(node.folder, 'toolkit'));
  node.env.ROLLBOX_STORE = join(node.folder, 'imported');
  t.match(await succeed(rollbox, 'image', 'import', 'toolkit', '--scratch', 'scratch'), /^sha256:/);
});
