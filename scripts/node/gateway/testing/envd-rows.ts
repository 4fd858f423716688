// E2B's own JavaScript package, on commands, terminals and files.
import { createHash, randomBytes } from 'node:crypto';
import {
  CommandExitError,
  FileNotFoundError,
  InvalidArgumentError,
  NotFoundError,
  Sandbox,
  type FilesystemEvent,
} from 'e2b';
import type { Test } from 'tap';
import { Sandbox as OwnSandbox } from '../../../../sdk/client/sandbox.js';
import { until } from '../../../testing/test-node.js';
import { client } from './shared-node.js';

export async function envdRows(t: Test): Promise<void> {
  const box = await Sandbox.create({
    timeoutMs: 3_600_000,
    envs: { SHARED: 'all' },
    requestTimeoutMs: 600_000,
  });
  const { commands, files, pty } = box;

  const printed = async (script: string, options = {}): Promise<string> =>
    (await commands.run(script, { timeoutMs: 0, ...options })).stdout;
  const thrown = (work: Promise<unknown>): Promise<Error> =>
    work.then(
      () => Promise.reject(new Error('it did not fail')),
      (error: Error) => error,
    );
  const sha256 = (data: Uint8Array | string): string => createHash('sha256').update(data).digest('hex');

  await t.test('a command has its user, folder, variables, output and exit code', async (t) => {
    const where = 'echo $(id -un) $PWD $SHARED $OWN';
    t.equal(await printed(where), 'user /home/user all\n');
    t.equal(
      await printed(where, { user: 'root', cwd: '/tmp', envs: { OWN: 'a $b' } }),
      'root /tmp all a $b\n',
    );
    t.equal(await printed('pwd', { user: '0', cwd: '~' }), '/root\n');
    t.equal(await printed('pwd', { cwd: '..' }), '/home\n');
    t.equal(await printed('cat; echo closed'), 'closed\n');

    const heard: string[] = [];
    const onStderr = (text: string): void => void heard.push(text);
    const failed = await thrown(commands.run('printf "é\\r\\n"; printf oops >&2; exit 3', { onStderr }));
    t.type(failed, CommandExitError);
    t.has(failed, { exitCode: 3, stdout: 'é\r\n', stderr: 'oops', error: 'exit status 3' });
    t.same(heard, ['oops']);

    for (const place of [{ user: 'stranger' }, { cwd: '/nowhere' }]) {
      const refusal = await thrown(commands.run('true', place));
      t.type(refusal, InvalidArgumentError);
      t.match(refusal.message, Object.values(place)[0]);
    }
    const { steps } = await client.history(box.sandboxId);
    t.match(steps[0], { action: { command: ['/bin/bash', '-l', '-c', where] }, result: { exitCode: 0 } });
  });

  await t.test('output arrives whole, far past what a step keeps by default', async (t) => {
    const output = await printed('seq 600000');
    t.equal(`${sha256(output)}  -\n`, await printed('seq 600000 | sha256sum'));
  });

  await t.test('a background command is listed, fed, left and joined again', async (t) => {
    const options = { background: true, stdin: true, timeoutMs: 0, cwd: '/tmp', envs: { A: '1' } } as const;
    const first = await commands.run('cat', options);
    const { pid } = first;
    t.same(await commands.list(), [
      { pid, cmd: '/bin/bash', args: ['-l', '-c', 'cat'], envs: { A: '1' }, cwd: '/tmp' },
    ]);
    await first.sendStdin('one\n');
    await until('it answers', () => first.stdout === 'one\n');
    await first.disconnect();
    const large = 'x'.repeat(300_000);
    await commands.sendStdin(pid, large.slice(2));
    const input = commands.streamInput(pid);
    await input.send('x');
    await input.send(Buffer.from('x'));
    await input.close();
    const second = await commands.connect(pid);
    await commands.closeStdin(pid);
    t.ok((await second.wait()).stdout === `one\n${large}`);
    t.ok((await (await commands.connect(pid)).wait()).stdout === `one\n${large}`, 'after its end too');
    t.same(await commands.list(), []);
    t.type(await thrown(commands.sendStdin(pid, 'late')), NotFoundError);
    t.type(await thrown(commands.connect(999_999)), NotFoundError);
  });

  await t.test('a kill takes the descendants too', async (t) => {
    const handle = await commands.run('setsid sleep 2000 & echo up; wait', {
      background: true,
      timeoutMs: 0,
    });
    await until('it is up', () => handle.stdout);
    t.match(await thrown(handle.sendStdin('x')), { message: /stdin of this process is not open/ });
    t.equal(await commands.kill(handle.pid), true);
    t.has(await thrown(handle.wait()), { exitCode: -1, error: 'signal: killed' });
    t.equal(await handle.kill(), false);
    t.equal(await printed('pgrep -cx sleep || true'), '0\n');
  });

  await t.test('a terminal takes keys and sizes, and can be joined and killed', async (t) => {
    let screen = '';
    const onData = (data: Uint8Array): void => void (screen += Buffer.from(data).toString());
    const first = await pty.create({ cols: 100, rows: 30, onData, envs: { A: 'b' }, timeoutMs: 0 });
    const type = (keys: string): Promise<void> => pty.sendInput(first.pid, Buffer.from(keys));
    await type('echo $(stty size) $TERM $A $USER\n');
    await until('it has its size', () => screen.includes('30 100 xterm-256color b user'));
    await first.disconnect();
    await pty.resize(first.pid, { cols: 50, rows: 20 });
    const second = await pty.connect(first.pid, { onData, timeoutMs: 0 });
    const keys = pty.streamInput(first.pid);
    await keys.send(Buffer.from('stty size; exit 4\n'));
    await keys.close();
    t.has(await thrown(second.wait()), { exitCode: 4 });
    t.match(screen, '20 50');

    const other = await pty.create({ cols: 80, rows: 24, onData });
    t.equal(await pty.kill(other.pid), true);
    t.equal(await pty.kill(other.pid), false);
  });

  await t.test('files are written and read in every form', async (t) => {
    t.has(await files.write('forms/a.txt', 'é'), {
      name: 'a.txt',
      type: 'file',
      path: '/home/user/forms/a.txt',
    });
    t.equal(await files.read('~/forms/a.txt'), 'é');
    t.equal(await (await files.read('/home/user/forms/a.txt', { format: 'blob', gzip: true })).text(), 'é');
    await files.write('forms/empty', '');
    t.same(await files.read('forms/empty', { format: 'bytes' }), new Uint8Array());

    const names = ['sub/dir/ü $(x).txt', 'quo"te', 'back\\slash', 'line\nbreak', ' semi;colon '];
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      const folder = `/tmp/many${Object.keys(options).join()}`;
      const paths = names.map((name) => `${folder}/${name}`);
      const written = await files.writeFiles(
        paths.map((path) => ({ path, data: path })),
        options,
      );
      t.same(
        written.map(({ path }) => path),
        paths,
      );
      t.same(await Promise.all(paths.map((path) => files.read(path))), paths);
    }

    const large = randomBytes(3 * 2 ** 20 + 1);
    await files.write('/tmp/form', new Blob([large]));
    await files.write('/tmp/stream', new Blob([large]).stream(), { gzip: true });
    t.equal(await printed('sha256sum </tmp/form; sha256sum </tmp/stream'), `${sha256(large)}  -\n`.repeat(2));
    const stream = await files.read('/tmp/form', { format: 'stream' });
    t.equal(sha256(new Uint8Array(await new Response(stream).arrayBuffer())), sha256(large));

    t.type(await thrown(files.read('missing')), FileNotFoundError);
    t.type(await thrown(files.read('/tmp')), InvalidArgumentError);
    t.type(await thrown(files.write('/tmp', 'x')), InvalidArgumentError);
    t.match(await thrown(files.write('/tmp/x', 'x', { user: 'stranger' })), { message: /no user.*stranger/ });
  });

  await t.test('what a call makes belongs to its user, whose home it starts from', async (t) => {
    await files.write('made/by/root', 'x', { user: 'root' });
    await files.write('/opt/made/by/user', 'x');
    await files.makeDir('/opt/folder/below');
    const owners = 'stat -c %U /root/made /root/made/by/root /opt/made /opt/made/by/user /opt/folder';
    t.equal(await printed(owners, { user: 'root' }), 'root\nroot\nuser\nuser\nuser\n');
    t.equal(await files.exists('made', { user: 'root' }), true);
    t.equal(await files.exists('made'), false);
  });

  await t.test('folders are made, listed, described, moved and removed', async (t) => {
    t.equal(await files.makeDir('tree/a/b'), true);
    t.equal(await files.makeDir('tree/a/b/'), false);
    const metadata = { author: 'a "b"=c' };
    t.has(await files.write('tree/a/file', 'four', { metadata }), { metadata });
    await printed('cd tree; chmod 640 a/file; touch -d @1700000000 a/file; ln -s a link; ln -s gone broken');
    t.type(await thrown(files.makeDir('tree/a/file')), InvalidArgumentError);

    const listed = async (path: string, depth: number): Promise<string[]> =>
      (await files.list(path, { depth })).map(
        (each) => `${each.type} ${each.path.replace('/home/user/tree/', '')}`,
      );
    t.same(await listed('tree', 1), ['dir a', 'symlink broken', 'symlink link']);
    t.same(await listed('tree', 9), ['dir a', 'dir a/b', 'file a/file', 'symlink broken', 'symlink link']);
    t.same(await listed('tree/link', 1), ['dir link/b', 'file link/file']);
    t.type(await thrown(files.list('tree/none')), FileNotFoundError);
    t.type(await thrown(files.list('tree/a/file')), InvalidArgumentError);

    const about = {
      type: 'file',
      size: 4,
      mode: 0o640,
      permissions: '-rw-r-----',
      owner: 'user',
      group: 'user',
      modifiedTime: new Date(1_700_000_000_000),
      metadata,
    };
    t.has(await files.getInfo('tree/a/file'), { ...about, name: 'file', path: '/home/user/tree/a/file' });
    t.has(await files.getInfo('tree/link'), { symlinkTarget: '/home/user/tree/a' });
    t.equal(await files.exists('tree/a/file/below'), false);

    t.has(await files.rename('tree/a/file', 'tree/new/name'), { ...about, path: '/home/user/tree/new/name' });
    t.type(await thrown(files.rename('tree/a/file', 'tree/other')), FileNotFoundError);
    await files.remove('tree');
    await files.remove('tree');
    t.equal(await files.exists('tree'), false);
  });

  await t.test("a move works on the image's own folders, and between file systems", async (t) => {
    const survey = (path: string): Promise<string> =>
      printed(`cd ${path}; find . -printf '%p %y %m %U %l\\n' | sort; cat GPL-3 | sha256sum`);
    const before = await survey('/usr/share/common-licenses');
    await files.rename('/usr/share/common-licenses', '/usr/share/moved');
    await files.rename('/usr/share/moved', '/dev/shm/moved');
    t.equal(await survey('/dev/shm/moved'), before);
    t.same(
      [await files.exists('/usr/share/common-licenses'), await files.exists('/usr/share/moved')],
      [false, false],
    );
    t.type(await thrown(files.rename('/dev', '/dev/shm/inside')), InvalidArgumentError);
  });

  await t.test('a watch reports changes, and ends with its caller', async (t) => {
    await files.write('watched/old', 'x');
    await files.makeDir('watched/sub');
    const [flat, deep]: FilesystemEvent[][] = [[], []];
    const handles = [
      await files.watchDir('watched', (event) => void flat.push(event), { timeoutMs: 0 }),
      await files.watchDir('watched', (event) => void deep.push(event), {
        timeoutMs: 0,
        recursive: true,
        includeEntry: true,
        allowNetworkMounts: true,
      }),
    ];
    const told = (events: FilesystemEvent[]): string[] => events.map(({ type, name }) => `${type} ${name}`);
    t.same(await commands.list(), []);
    await files.write('watched/old', 'y');
    await files.write('watched/new', 'y');
    await files.write('watched/sub/fresh/file', 'four');
    await until('the new folder is watched', () => told(deep).includes('write sub/fresh/file'));
    await printed('cd watched; mv sub bus; chmod 600 new; mv new newer; rm old');
    await until('both have heard', () => [flat, deep].every((events) => told(events).includes('remove old')));
    await printed('echo >> watched/bus/fresh/file');
    await until('the moved folder is watched', () => told(deep).includes('write bus/fresh/file'));
    t.same(told(flat), [
      'write old',
      'create new',
      'write new',
      'rename sub',
      'create bus',
      'chmod new',
      'rename new',
      'create newer',
      'remove old',
    ]);
    t.has(
      deep.find(({ name }) => name === 'sub/fresh/file'),
      { entry: { size: 4, type: 'file' } },
    );

    for (const handle of handles) await handle.stop();
    const steps = OwnSandbox.stepsOf(await client.attach(box.sandboxId));
    await until('no watcher runs', async () => (await steps.ask('processes', {}, null)).steps.length === 0);
    t.type(await thrown(files.watchDir('missing', () => {})), FileNotFoundError);
    t.type(await thrown(files.watchDir('watched/newer', () => {})), InvalidArgumentError);
  });

  await t.test('files need nothing from the image', async (t) => {
    await printed('rm -rf /usr/bin/*', { user: 'root' });
    await files.write('bare/a', 'x');
    await files.rename('bare/a', 'bare/b');
    t.match(await files.list('bare'), [{ name: 'b', owner: 'user' }]);
  });

  await t.test('a lost sandbox is neither an exit code nor a time-out', async (t) => {
    const doomed = await Sandbox.create();
    const handle = await doomed.commands.run('sleep 1000', { background: true, timeoutMs: 0 });
    t.equal(await doomed.isRunning(), true);
    await client.fault(doomed.sandboxId, 'lost');
    for (const work of [
      () => handle.wait(),
      () => doomed.commands.run('true'),
      () => doomed.files.exists('a'),
      () => doomed.files.read('a'),
    ]) {
      t.match(await thrown(work()), { name: 'SandboxError', message: /blame platform/ });
    }
    t.equal(await doomed.isRunning(), false);
  });

  await t.test('a killed sandbox does not pass for a missing file or process', async (t) => {
    await box.kill();
    t.equal(await box.isRunning(), false);
    for (const work of [() => files.exists('a'), () => files.read('a'), () => commands.kill(1)])
      t.match(await thrown(work()), { message: /sandbox was not found/ });
  });
}
