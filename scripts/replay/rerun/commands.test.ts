import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import t from 'tap';
import { busyboxEntries, tarOf, writeLayout } from '../../../backends/images/testing/tiny-image.js';
import { publicData, readLines, writeLines } from '../../testing/task-files.js';
import { CLI, TestNode, until } from '../../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();
const BRISK = ['--gap-max', '0'];
const replay = (name: string, flags: string, env = {}) =>
  node.cli(['replay', name, ...flags.split(' '), ...BRISK], { env });
const scratches = async () => (await client.list()).filter(({ origin }) => origin);

async function changesOf(name: string, flags: string): Promise<string[]> {
  const { stdout, stderr } = await replay(name, `--json --changes ${flags}`);
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout).changes.map(({ change, path, aspects }) => [change, path, ...aspects].join(' '));
}

async function imageOf(entries: Parameters<typeof tarOf>[0]): Promise<string> {
  const name = `rerun-test-${randomBytes(6).toString('hex')}`;
  const layout = writeLayout(join(node.folder, name), { layers: [tarOf(entries)] });
  await node.succeed(['image', 'import', layout, name]);
  const { id } = (await client.images.find(name))!;
  await client.images.remove(name);
  return id;
}

const files = ['a/x', 'b/x', 'gone/deep/x', 'same', 'mode', 'text'].map((path) => ({
  path: `w/${path}`,
  data: path,
}));
const image = await imageOf([...busyboxEntries(), ...files]);

t.test('--verify catches a step that fails at random', async (t) => {
  const box = await client.sandbox({ name: 'coins' });
  await box.exec('echo steady');
  // Each agrees with odds of 1 in 256, and all six with 4e-15.
  for (let flip = 0; flip < 6; flip++) await box.exec('exit $(od -An -N1 -tu1 /dev/urandom)');
  const [plain, json] = await Promise.all([replay('coins', '--verify'), replay('coins', '--verify --json')]);
  t.match(plain, {
    code: 1,
    stdout: /^Step [2-7] of 7 differs: exit \d+, where exit \d+ was.*Recorded.*od.*Now.*od/s,
  });
  const { verdict, difference, recordedStep, rerunStep } = JSON.parse(json.stdout);
  t.same([json.code, verdict], [1, 'different']);
  t.has(difference, {
    recorded: `exit ${recordedStep.result.exitCode}`,
    now: `exit ${rerunStep.result.exitCode}`,
  });
  t.not(difference.recorded, difference.now);
});

t.test('--exact compares output, and secrets come from the environment', async (t) => {
  const box = await client.sandbox({ name: 'noisy', secrets: { TOKEN: 'hunter22' } });
  await box.exec('echo $TOKEN; [ $TOKEN = hunter22 ]');
  await box.exec(String.raw`printf 'same\n\033[2J'; cat /proc/sys/kernel/random/uuid`);
  const env = { TOKEN: 'hunter22' };
  const [missing, loose, exact] = await Promise.all([
    replay('noisy', '--verify --json', env),
    replay('noisy', '--verify --secret TOKEN', env),
    replay('noisy', '--exact --secret TOKEN', env),
  ]);
  t.match(missing, { code: 2, stdout: /"verdict":"refused"/, stderr: /Supply TOKEN.*--secret/ });
  t.match(loose, { code: 0, stdout: /^Same: 2 steps/ });
  t.match(exact, { code: 1, stdout: /^Step 2 of 2 differs.*other stdout.*part in line 2/s });
  t.notMatch(exact.stdout, '\x1b');

  await node.succeed(['export', 'noisy', '--out', 'noisy.sqlite'], { env });
  const masked = await replay('noisy', '--verify --secret TOKEN --from noisy.sqlite', env);
  t.match(masked, { code: 2, stderr: /masked a secret in step 1/ });
});

t.test('a platform error is no flaky task, and Ctrl-C leaves nothing', async (t) => {
  const box = await client.sandbox({ name: 'held', secrets: { NAP: '0.01' } });
  await box.exec('sleep $NAP');
  async function midway() {
    const run = node.launchCli(['replay', 'held', '--verify', '--secret', 'NAP'], { env: { NAP: '1000' } });
    const { name } = await until('the step runs', async () =>
      (await scratches()).find((box) => box.stepCount > 0),
    );
    return { ...run, name };
  }
  const lost = await midway();
  await client.fault(lost.name, 'lost');
  t.match(await lost.ended, { code: 3, stdout: /^$/, stderr: /says nothing about the task/ });
  const interrupted = await midway();
  interrupted.child.kill('SIGINT');
  t.has(await interrupted.ended, { code: 130, stdout: '' });
  t.same(await scratches(), []);
});

t.test('--changes lists what one step did, with no tool in the image, and from a file', async (t) => {
  const box = await client.sandbox({ name: 'files', image });
  await box.shell('cd /w; echo 1 > early; echo 1 > kept; echo 1 > brief');
  await box.shell(`echo 2 > early; rm -r brief gone a; mv b a; printf same > same; chmod 700 mode; printf TEXT > text
    mkdir new; ln -s /etc new/link; touch "$(printf 'new/\\033[2J')"`);
  await box.files.remove('/bin');
  await box.files.write('/w/kept', '2\n');
  await box.stop();
  const file = join(node.folder, 'files.sqlite');
  await node.succeed(['export', 'files', '--out', file]);
  await client.delete('files');

  const [second, fourth] = await Promise.all([
    changesOf('files', `2 --from ${file}`),
    replay('files', `--changes 4 --from ${file}`),
  ]);
  t.same(second, [
    'changed /w/a/x content',
    'removed /w/b',
    'removed /w/b/x',
    'removed /w/brief',
    'changed /w/early content',
    'removed /w/gone',
    'removed /w/gone/deep',
    'removed /w/gone/deep/x',
    'changed /w/mode mode',
    'added /w/new',
    'added /w/new/\x1b[2J',
    'added /w/new/link',
    'changed /w/text content',
  ]);
  t.match(fourth, {
    code: 0,
    stdout: /\n\nchanged +\/w\/kept .*content\n\nStep 4: 0 added, 1 changed, 0 removed/,
  });
});

t.test('a long list of changes comes in pages', async (t) => {
  const box = await client.sandbox({ image });
  const before = await box.snapshot();
  await box.exec(`i=0; while [ $((i += 1)) -le 2500 ]; do : > /tmp/${'x'.repeat(240)}$i; done`);
  const { changes, truncated } = await client.images.changes(before, await box.snapshot());
  t.same([changes.length, new Set(changes.map(({ path }) => path)).size, truncated], [2500, 2500, false]);
});

for (const [shell, options] of Object.entries({ bash: {}, sh: { image } })) {
  t.test(`--shell-at has the files, the processes and the state of ${shell}`, async (t) => {
    const box = await client.sandbox({ name: shell, ...options });
    await box.shell(`mkdir "/tmp/a b"; cd "/tmp/a b"; X="it's  6"; export Y=7; echo early > file; set -u`);
    await box.spawn('until [ -e /tmp/ask ]; do sleep 0.05; done; echo alive > /tmp/answer');
    await box.shell('echo late > file; X=0');
    const env = { NODE: process.execPath, CLI, SHELL: '/bin/sh', TERM: 'xterm' };
    const script = `"$NODE" "$CLI" replay ${shell} --shell-at 2 --gap-max 0`;
    const { child, printed, ended } = node.launch('script', ['-qefc', script, '/dev/null'], {
      env,
      input: null,
    });
    await until('there is a prompt', () => /[#$] (\S+6n)?$/.test(printed.stdout) || child.exitCode !== null);
    t.match(printed.stdout, 'after step 2');
    t.notMatch(printed.stdout, /Note|sh: |rollbox-shell/, 'nothing complains');
    child.stdin!.write(
      'touch /tmp/ask; until [ -s /tmp/answer ]; do sleep 0.05; done; ' +
        `echo "$PWD|$X|$(sh -c 'echo $Y')|$TERM|$(cat file)|$(cat /tmp/answer)"; exit 5\r`,
    );
    const { code, stdout } = await ended;
    t.match(stdout, "/tmp/a b|it's  6|7|xterm|early|alive");
    t.equal(code, 5);
  });
}

const { path, skip } = publicData('intercode.jsonl');
t.test('episodes of InterCode run again', { skip }, async (t) => {
  const tasks = readLines(path)
    .filter(({ files }) => files)
    .slice(0, 3);
  writeLines(join(node.folder, 'tasks.jsonl'), tasks);
  await node.cli(['run', 'tasks.jsonl', '--job', 'ic', '--out', 'results.jsonl']);
  const jobs = await client.jobs({ labels: { job: 'ic' } });
  const verdicts = await Promise.all(tasks.map(({ name }) => replay(`ic/${name}`, '--verify --json')));
  t.same(
    verdicts.map(({ stdout }) => JSON.parse(stdout).verdict),
    ['same', 'same', 'same'],
  );
  t.same(await changesOf(`ic/${tasks[0].name}`, '1'), ['added /tmp/tree.tgz']);
  t.same(await client.jobs({ labels: { job: 'ic' } }), jobs);
});

t.test('no scratch sandbox is left', async (t) => t.same(await scratches(), []));
