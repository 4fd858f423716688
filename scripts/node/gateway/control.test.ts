import { Sandbox } from 'e2b';
import t from 'tap';
import { startGateway } from '../../testing/test-gateway.js';

await startGateway(t);

await t.test('create and kill', async (t) => {
  const box = await Sandbox.create();
  t.equal(await Sandbox.kill(box.sandboxId), true);
  await t.rejects(Sandbox.create({ apiKey: 'e2b_00' }), /wrong or was revoked/);
});
