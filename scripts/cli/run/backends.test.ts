// One rollout on each stateful backend, with nothing changed but `backend`.
import t from 'tap';
import { BACKEND_KINDS } from '../../../actors/protocol/options.js';
import { countUnderKills } from '../../testing/kills.js';
import { CLI, TestNode } from '../../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();

// These also wait for the backends' first use, which has no time limit.
await t.test('exec and shell take --backend', async (t) => {
  const env = { NODE: process.execPath, CLI, SHELL: '/bin/sh' };
  const onTerminal = ['-qefc', '"$NODE" "$CLI" shell typed --backend vm', '/dev/null'];
  const shell = node.launch('script', onTerminal, { env, input: null });
  shell.child.stdout.on('data', function typeAtPrompt() {
    if (!/[#$] $/.test(shell.printed.stdout)) return;
    shell.child.stdout.off('data', typeAtPrompt);
    shell.child.stdin.write('echo "[$(systemctl is-active dbus.socket)]"; exit 5\r');
  });
  t.match(await node.succeed(['exec', '--backend', 'microvm', '--', 'uname', '-r']), /-cloud-amd64\n$/);
  t.match(await shell.ended, { code: 5, stdout: /\[active\]/ });
  await node.succeed(['stop', 'typed']);
  t.match(await node.cli(['exec', '--backend', 'jail', '--', 'true']), { stderr: /container, microvm, vm/ });
});

await t.test('each step runs once, though the worker and the daemon are killed', async (t) => {
  const sandboxes = BACKEND_KINDS.map((backend) => ({ name: backend, backend }));
  await countUnderKills(t, node, sandboxes, [['worker'], ['daemon'], ['worker', 'daemon', 'nats']]);
  for (const backend of BACKEND_KINDS) {
    const { sandbox } = await client.history(`counters/${backend}`);
    t.equal(sandbox.backend, backend);
  }
});
