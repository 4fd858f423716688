// One template with a start command, by the real `e2b` package.
import { randomUUID } from 'node:crypto';
import { Sandbox, Template, waitForFile } from 'e2b';
import type { Test } from 'tap';
import { LIMITS } from '../../../../actors/protocol/limits.js';
import { client } from './shared-node.js';

export async function templateRows(t: Test): Promise<void> {
  await t.test('a start command runs once in each sandbox, on none of its time', async (t) => {
    // The store is shared with other runs.
    const name = `started-${randomUUID()}`;
    t.teardown(() => Sandbox.deleteSnapshot(name));
    const start = '[ -z "$BREAK" ] || { echo broken; exit 4; }; echo "$WORD" >> /tmp/starts; touch /tmp/up';
    await Template.build(Template().fromBaseImage().setStartCmd(start, waitForFile('/tmp/up')), name);
    t.equal(await Template.aliasExists(name), true);

    const options = { envs: { WORD: 'once' }, idempotencyKey: 'started', timeoutMs: LIMITS.durationMs };
    const box = await Sandbox.create(name, options);
    t.equal((await Sandbox.create(name, options)).sandboxId, box.sandboxId);
    t.equal(await box.files.read('/tmp/starts'), 'once\n');

    const metadata = { template: name };
    await Sandbox.create(name, { timeoutMs: 1000, metadata });
    const failing = { envs: { BREAK: '1' }, idempotencyKey: 'broken', metadata };
    await t.rejects(Sandbox.create(name, failing), /start command failed \(4\).\nbroken/);
    await t.rejects(Sandbox.create(name, failing), /422.*did not finish/);
    t.match(await client.list({ labels: metadata }), [{ deadline: { inMs: 1000 } }, { status: 'stopped' }]);
  });
}
