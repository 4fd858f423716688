import { mkdirSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import t from 'tap';
import { ownStore } from '../../backends/container/testing/own-store.js';
import { tarOf } from '../../backends/images/testing/tiny-image.js';
import { TestNode } from '../../scripts/testing/test-node.js';
import { buildImage } from './build.js';

// The modes of a context's files are compared.
process.umask(0o022);
const node = await TestNode.start(t, { env: { ROLLBOX_STORE: await ownStore(t) } });
const client = await node.connect();
const { images } = client;
const RANDOM = 'cat /proc/sys/kernel/random/uuid';

function writeContext(name: string, files: Record<string, string | Buffer>): string {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(node.folder, name, path)), { recursive: true });
    writeFileSync(join(node.folder, name, path), content, { mode: path.endsWith('.sh') ? 0o755 : 0o644 });
  }
  return join(node.folder, name);
}

async function linesIn(image: string, command: string, layers: string[] = []): Promise<string[]> {
  const box = await client.sandbox({ image, layers });
  const { stdout } = await box.exec(command, { mergeStderr: true });
  await box.stop();
  return stdout.trimEnd().split('\n');
}

await t.test('the command line builds with every instruction', async (t) => {
  const context = writeContext('all', {
    Dockerfile: `FROM base
ARG VERSION=1
ENV APP=/srv/app LABEL="v $VERSION"
WORKDIR $APP
COPY . .
COPY --chown=user --chmod=600 src/*.py /srv/owned/
ADD data.tgz /srv/data
COPY <<EOF /srv/note
$LABEL
EOF
SHELL ["/bin/bash", "-c"]
RUN [[ -x run.sh ]] && ./run.sh > /srv/ran && rm /usr/bin/tac data.tgz
USER user
WORKDIR /srv/mine
RUN <<EOF
#!/usr/bin/env python3
import os
print(os.environ["HOME"], os.environ["VERSION"], file=open("made", "w"))
EOF
CMD ["bash"]
`,
    '.dockerignore': '*ocker*\n**/*.log\nnotes\n!notes/keep\n',
    'run.sh': '#!/bin/sh\necho "$PWD $VERSION"\n',
    'src/a b.py': '',
    'src/debug.log': '',
    'notes/keep': '',
    'notes/drop': '',
    'data.tgz': gzipSync(
      tarOf([
        { path: 'd/', uid: 5 },
        { path: 'd/f', uid: 5, gid: 6, mode: 0o4750 },
      ]),
    ),
  });
  symlinkSync('src/a b.py', join(context, 'link'));
  const built = await node.cli(['image', 'build', '-t', 'all', '--build-arg', 'VERSION=2', 'all']);
  t.match(built, {
    code: 0,
    stdout: /^sha256:[0-9a-f]{64}\n$/,
    stderr: /CMD has no effect.*\nBuilt "all": 8 steps run/,
  });
  t.same(await linesIn('all', "find /srv -mindepth 1 -printf '%P %y %m %U:%G\\n' | LC_ALL=C sort"), [
    'app d 755 0:0',
    'app/link l 777 0:0',
    'app/notes d 755 0:0',
    'app/notes/keep f 644 0:0',
    'app/run.sh f 755 0:0',
    'app/src d 755 0:0',
    'app/src/a b.py f 644 0:0',
    'data d 755 0:0',
    'data/d d 755 5:0',
    'data/d/f f 4750 5:6',
    'mine d 755 1000:1000',
    'mine/made f 644 1000:1000',
    'note f 644 0:0',
    'owned d 755 1000:1000',
    'owned/a b.py f 600 1000:1000',
    'ran f 644 0:0',
  ]);
  t.same(
    await linesIn(
      'all',
      'cat ../note ../ran made; echo "$(id -un) $PWD $LABEL ${VERSION-unset}"; type -p tac',
    ),
    ['v 2', '/srv/app 2', '/home/user 2', 'user /srv/mine v 2 unset'],
  );
});

await t.test('a step runs again only if it, its files or an earlier step changed', async (t) => {
  const context = writeContext('cache', {
    Dockerfile: `FROM base\nRUN ${RANDOM} > /first\nCOPY src /src\nARG A\nRUN ${RANDOM} > /last\n`,
    '.dockerignore': '**/*.log',
    'src/a': '1',
  });
  const first = await images.build({ context });
  t.has(first, { stepsRun: 3, stepsCached: 0 });
  writeContext('cache', { 'src/ignored.log': '', elsewhere: '' });
  utimesSync(join(context, 'src/a'), 1, 1);
  t.has(await images.build({ context }), { id: first.id, stepsRun: 0, stepsCached: 3 });
  t.has(await images.build({ context, args: { A: '1' } }), { stepsRun: 1, stepsCached: 2 });

  writeContext('cache', { 'src/a': '2' });
  const edited = await images.build({ context });
  t.has(edited, { stepsRun: 2, stepsCached: 1 });
  t.same(await linesIn(edited.id, 'cat /first /src/a'), [...(await linesIn(first.id, 'cat /first')), '2']);
  const fresh = await images.build({ context, cache: false });
  t.has(fresh, { stepsRun: 3, stepsCached: 0 });
  t.has(await images.build({ context }), { id: fresh.id, stepsRun: 0 });
});

await t.test(
  'a failing step shows its line and output, moves no name, and keeps earlier steps',
  async (t) => {
    const start = 'FROM base\nRUN touch /before\n';
    const good = await images.build({ name: 'kept', steps: [{ env: { A: '1' } }] });
    const input = `${start}RUN echo out; echo err >&2; exit 3\n`;
    t.match(await node.cli(['image', 'build', '-qt', 'kept', '-f', '-'], { input }), {
      code: 2,
      stdout: /^$/,
      stderr: /Dockerfile:3: RUN echo out.*exit code 3\.\n {2}\| out\n {2}\| err\n/,
    });
    t.equal((await images.find('kept')).id, good.id);
    t.has(await images.build({ dockerfile: { text: start } }), { stepsRun: 0, stepsCached: 1 });

    const context = writeContext('failing', { '.dockerignore': 'hidden', hidden: '', file: '' });
    const cases: Array<[string, string, RegExp]> = [
      ['RUN ["nothing"]', 'build-failed', /^Dockerfile:3: .*nothing/],
      ['COPY --chown=nobody2 file /', 'build-failed', /^Dockerfile:3: [^]*\| .*nobody2/],
      ['COPY file /before/', 'build-failed', /^Dockerfile:3: [^]*\| .*before/],
      ['USER nobody2\nRUN true', 'build-failed', /^Dockerfile:4: .*nobody2/],
      ['COPY missing /', 'not-found', /^Dockerfile:3: missing is not in the context/],
      ['COPY hidden /', 'not-found', /^Dockerfile:3: hidden is left out by .*\.dockerignore/],
    ];
    for (const [line, code, message] of cases) {
      const building = images.build({ context, dockerfile: { text: start + line } });
      await t.rejects(building, { code, message, blame: 'caller' }, line);
    }
    await t.rejects(images.build({ steps: [{ run: 'sleep 600' }], timeoutMs: 50 }), { message: /timed out/ });
    await t.rejects(images.build({ from: 'python:3', steps: [] }), {
      code: 'not-found',
      message: /image import/,
    });
  },
);

await t.test("FROM finds a stored image by Docker's short name for it", async (t) => {
  const cases = [
    ['node:20', 'docker.io/library/node:20'],
    ['team/task', 'docker.io/team/task:latest'],
    ['sweb.env', 'localhost/sweb.env:latest'],
    ['plain:latest', 'plain'],
    ['node:20', 'node:20'],
  ];
  for (const [from, name] of cases) {
    await images.define({ name, from: 'scratch', settings: { env: { NAME: name } } });
    t.equal((await images.build({ dockerfile: { text: `FROM ${from}` } })).env.NAME, name);
  }
  await t.rejects(images.build({ dockerfile: { text: 'FROM node' } }), { code: 'not-found' });
});

await t.test('aborting ends the step', async (t) => {
  const controller = new AbortController();
  const building = images.build({
    steps: [{ run: 'echo begun; sleep 600' }],
    signal: controller.signal,
    onProgress: ({ kind }) => kind === 'output' && controller.abort(new Error('enough')),
  });
  await t.rejects(building, /enough/);
});

await t.test(
  'a secret reaches the command, and neither the output, the image nor the cache key',
  async (t) => {
    let output = '';
    const steps = [{ run: 'echo "<$TOKEN>"; echo ${#TOKEN} > /length' }];
    const onProgress = ({ kind, text }) => (output += kind === 'output' ? text : '');
    const { id } = await images.build({ steps, secrets: { TOKEN: 'hunter2hunter2' }, onProgress });
    t.match(output, /^<.+>\n$/);
    t.notMatch(output, 'hunter2');
    t.same(await linesIn(id, 'cat /length; echo ${TOKEN-unset}'), ['14', 'unset']);
    t.has(await images.build({ steps, secrets: { TOKEN: 'another-value' } }), { id, stepsRun: 0 });
  },
);

await t.test('a toolkit has only its own layers, and a file may be larger than a batch', async (t) => {
  const context = writeContext('kit', { large: Buffer.alloc(5 << 20, 'x') });
  const kit = await images.build({ context, toolkit: true, steps: [{ copy: 'large', to: '/opt' }] });
  t.equal(kit.layers.length, 1);
  t.same(await linesIn('base', 'wc -c < /opt/large', [kit.id]), [`${5 << 20}`]);
});

await t.test('past the budget of layers, steps share one and are still cached', async (t) => {
  const baseCount = (await images.find('base')).layers.length;
  const budget = { separate: baseCount + 2, most: baseCount + 9 };
  const steps = [1, 2, 3, 4].map((number) => ({ run: `echo ${number} >> /count` }));
  const image = await buildImage(client, { steps }, budget);
  t.equal(image.layers.length, baseCount + 2);
  t.same(await linesIn(image.id, 'cat /count'), ['1', '2', '3', '4']);
  t.has(await buildImage(client, { steps }, budget), { id: image.id, stepsCached: 4 });
  const shorter = await buildImage(client, { steps: steps.slice(0, 3) }, budget);
  t.same([shorter.stepsRun, await linesIn(shorter.id, 'cat /count')], [0, ['1', '2', '3']]);
});

await t.test('no build has left its sandbox, whatever its outcome', async (t) => {
  const left = (await client.list()).filter(({ name }) => name.startsWith('rollbox-build/'));
  t.same(left, []);
});
