import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { TestNode, until } from '../testing/test-node.js';
import { processMark } from './lock.js';

/** Processes and loop devices come and go while we look. */
function textOf(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

function processesWith(file: string, text: string): string[] {
  return readdirSync('/proc').filter(
    (pid) => /^\d+$/.test(pid) && textOf(`/proc/${pid}/${file}`).includes(text),
  );
}

/** The folders of the cgroups that a process is in and we are not. */
function cgroupsOf(pid: string): string[] {
  const ours = textOf('/proc/self/cgroup').split('\n');
  const mounts = textOf('/proc/self/mountinfo')
    .split('\n')
    .filter((line) => / - cgroup2? /.test(line));
  return textOf(`/proc/${pid}/cgroup`)
    .split('\n')
    .filter((line) => !ours.includes(line))
    .flatMap((line) =>
      mounts.map((mount) => {
        const [, , , root, point] = mount.split(' ');
        return join(point, line.split(':')[2].slice(root === '/' ? 0 : root.length));
      }),
    )
    .filter((folder) => existsSync(folder));
}

/** What the kernel shows of a folder, asking nothing of Rollbox. */
function tracesOf(folder: string): string[] {
  const loops = readdirSync('/sys/block').filter((name) =>
    textOf(`/sys/block/${name}/loop/backing_file`).includes(folder),
  );
  return [...loops, ...processesWith('cmdline', folder), ...processesWith('mountinfo', folder)];
}

t.test('down leaves no process, mount, loop device or cgroup', async (t) => {
  const node = await TestNode.start(t);
  await node.down();
  // With a layer store of its own, every loop device of this home can be told from those of other tests.
  const store = join(node.folder, 'store');
  execFileSync('cp', ['-a', node.env.ROLLBOX_STORE!, store]);
  node.env.ROLLBOX_STORE = store;

  const conditions = {
    'a healthy daemon': async () => {},
    'a dead daemon': () => node.killDaemon(),
    'a hung daemon': async () => process.kill(node.file.pid, 'SIGSTOP'),
    'a hung journal': async () => process.kill(await node.natsPid(), 'SIGSTOP'),
  };
  for (const [condition, inflict] of Object.entries(conditions)) {
    await t.test(`with ${condition}`, async (t) => {
      await node.up();
      const marker = `${randomInt(1e12, 1e13)}`;
      await node.succeed(['exec', condition, '--', `setsid sleep ${marker} & echo started`]);
      const sleeper = await until('it shows', () => processesWith('cmdline', `sleep\0${marker}`)[0]);
      const cgroups = cgroupsOf(sleeper);
      const pids = [Number(sleeper), node.file.pid, await node.natsPid()];
      const marks = pids.map(processMark);
      t.ok(
        cgroups.length > 0 && tracesOf(node.folder).some((trace) => trace.startsWith('loop')),
        'they show',
      );

      await inflict();
      await node.succeed(['down', ...(condition.includes('hung') ? ['--timeout', '500ms'] : [])]);
      t.strictSame(
        pids.filter((pid, index) => processMark(pid) === marks[index]),
        [],
      );
      t.strictSame(
        cgroups.filter((folder) => existsSync(folder)),
        [],
      );
      t.strictSame(await leftovers(node.home), []);
      // The kernel frees a loop device a moment after its last mount.
      t.ok(await until('the kernel shows no trace', () => tracesOf(node.folder).length === 0));
    });
  }
  t.match(await node.cli(['down']), { code: 0, stdout: /No daemon was running/ });
});
