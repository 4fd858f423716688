import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { gate, openGate, untilHeld } from '../testing/gates.js';
import { TestNode } from '../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();

const RIGHTS = `grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/1/status /proc/self/status
cat /proc/self/uid_map; ls /proc/self/fd /dev; unshare --user true
find /proc/kpagecgroup /proc/keys -type f; ls -A /proc/fs; su user -c 'sudo id -u'`;

await t.test(
  'a node changes its runtime under a running command, and the rights stay the same',
  async (t) => {
    const old = await client.sandbox();
    const held = old.exec(`${gate('change')}; echo adopted`);
    await untilHeld(client, old.name, 'change');
    await node.up(['--oci-runtime', 'runc']);
    await openGate(client, old.name, 'change');
    t.has(await held, { stdout: 'adopted\n' });

    const box = await client.sandbox({ memoryMb: 128 });
    // Only runc masks a folder with a file system of its own.
    const masks = "grep ' /proc/fs ' /proc/self/mountinfo | cut -d' ' -f4";
    t.same([(await old.exec(masks)).stdout, (await box.exec(masks)).stdout], ['/empty\n', '/\n']);
    const [before, after] = await Promise.all(
      [old, box].map((each) => each.exec(RIGHTS, { mergeStderr: true })),
    );
    t.match(after.stdout, /Seccomp:\t2\n[^]*Operation not permitted[^]*\n0\n$/);
    t.equal(after.stdout, before.stdout);
    t.has(await box.exec(['python3', '-c', 'b"x"*(400<<20)']), { outcome: 'out-of-memory' });

    const { checks } = JSON.parse((await node.cli(['doctor', '--json'])).stdout);
    const found = Object.fromEntries(checks.map((check) => [check.name, check]));
    t.match(found, {
      'OCI runtime': { ok: true, detail: /^runc / },
      seccomp: { ok: true },
      capabilities: { ok: true },
    });
  },
);

await t.test('gVisor, and what is no runtime, are refused while the daemon runs on', async (t) => {
  const { pid } = node.file;
  for (const [program, stderr] of [
    ['runsc', /gVisor cannot run these containers/],
    ['ls', /ls is no OCI runtime/],
    [join(node.folder, 'absent'), /absent is not installed/],
  ] as const) {
    t.match(await node.cli(['up', '--oci-runtime', program]), { code: /^[12]$/, stderr });
  }
  t.match(readFileSync(`/proc/${pid}/status`, 'utf8'), /^State:\t[RSD]/m);
  await node.down();
  t.same(await leftovers(node.home), []);
});
