// Real installs, from the package index that the machine's npm and pip are set to.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import t from 'tap';
import { CHECKOUT, TestNode } from '../testing/test-node.js';
import { PYTHON_SDK } from './python.js';

const NOBODY = 65534;
const TASK = JSON.stringify({ name: 'a', steps: ['touch /made'], verify: 'test -e /made' });
const ADDON = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';
/** Otherwise SQLite's install script would download a build, and node-gyp the headers. */
const NO_DOWNLOADS = {
  npm_config_build_from_source: 'true',
  npm_config_nodedir: dirname(dirname(process.execPath)),
};

const run = async (program: string, args: string[], options: object): Promise<string> =>
  String((await promisify(execFile)(program, args, { maxBuffer: 2 ** 26, ...options })).stdout);

function project(node: TestNode, name: string): string {
  const folder = join(node.folder, name);
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(folder, 'tasks.jsonl'), TASK);
  return folder;
}

async function statusOfJob(options: { cwd: string }): Promise<string> {
  const args = ['run', 'tasks.jsonl', '--job', 'j', '--out', 'results.jsonl'];
  await run(join(options.cwd, 'node_modules/.bin/rollbox'), args, options);
  return JSON.parse(readFileSync(join(options.cwd, 'results.jsonl'), 'utf8')).status;
}

const cluster = await TestNode.start(t);
const address = { ROLLBOX_URL: cluster.file.url, ROLLBOX_TOKEN: cluster.file.token! };

await t.test(
  'the client installs from the packed file, for a user with no root and no compiler',
  async (t) => {
    const cwd = project(cluster, 'client');
    await run('npm', ['pack', '--ignore-scripts=false', '--pack-destination', cwd], { cwd: CHECKOUT });
    const bin = join(cwd, 'bin');
    mkdirSync(bin);
    for (const name of ['node', 'npm', 'sh']) {
      symlinkSync((await run('sh', ['-c', `command -v ${name}`], {})).trim(), join(bin, name));
    }
    const settings = JSON.parse(await run('npm', ['config', 'list', '--json'], {}));
    await run('chown', ['-R', `${NOBODY}`, cwd], {});
    await run('chmod', ['o+x', cluster.folder], {});
    const env = { ...address, ...NO_DOWNLOADS, PATH: bin, HOME: cwd, npm_config_registry: settings.registry };
    const options = { cwd, env, uid: NOBODY, gid: NOBODY };

    await run('npm', ['install', `./${readdirSync(cwd).find((file) => file.endsWith('.tgz'))}`], options);
    t.notOk(existsSync(join(cwd, ADDON)));
    t.equal(await statusOfJob(options), 'passed');
    const worker = `const client = await (await import('rollbox')).connect();
    process.stdout.write((await (await client.sandbox()).exec('echo 42')).stdout);
    await client.close();`;
    t.equal(await run('node', ['--input-type=module', '--eval', worker], options), '42\n');
    t.match(await run('node_modules/.bin/rollbox', ['replay', 'j/a'], options), 'touch /made');
  },
);

await t.test('installed from a git URL, it starts a node of its own', async (t) => {
  const node = new TestNode(t);
  const options = { cwd: project(node, 'whole'), env: { ...node.env, ...NO_DOWNLOADS } };
  await run('npm', ['install', `git+file://${CHECKOUT}`], options);
  t.equal(await statusOfJob(options), 'passed');
  t.match(readFileSync(`/proc/${node.file.pid}/cmdline`, 'utf8'), options.cwd, 'the daemon is the package’s');
});

await t.test('the Python package works from its wheel', async (t) => {
  const cwd = project(cluster, 'python');
  const options = { cwd, env: { ...process.env, ...address } };
  await run('python3', ['-m', 'pip', 'wheel', '--no-deps', join(CHECKOUT, PYTHON_SDK)], options);
  await run('python3', ['-m', 'venv', '--without-pip', 'env'], options);
  const wheel = readdirSync(cwd).find((file) => file.endsWith('-py3-none-any.whl'))!;
  await run('python3', ['-m', 'pip', '--python', 'env/bin/python', 'install', wheel], options);
  const worker = `import rollbox
with rollbox.sync.connect() as client:
    print(client.sandbox().exec("echo 42").stdout + rollbox.__file__)`;
  t.match(await run('env/bin/python', ['-c', worker], options), `42\n${cwd}/env/`);
});
