// Snapshots of a full VM on an image of files, through a real node.
import t from 'tap';
import { lendMachineCache } from '../../backends/microvm/testing/own-store.js';
import { nodeWithOwnStore } from '../testing/own-store.js';

const { node, store } = await nodeWithOwnStore(t);
await lendMachineCache(store);
await node.up();
const client = await node.connect({ onProgress: (message) => t.comment(message) });

const parent = await client.sandbox({ backend: 'vm' });
await parent.exec('echo kept > /note; rm /usr/bin/tac');
// The console's shell is outside the commands' cgroup, as the system's services are.
await parent.serial.write('(while :; do echo more >> /busy; done) & mknod /device b 8 1; echo be""gun\n');
await parent.serial.read({ until: 'begun', timeoutMs: 180_000 });
const LOOK = 'cat /note; test -e /usr/bin/tac || echo gone; test -e /device || echo none';

t.test('a container starts from its snapshot, which has no devices and no systemd', async (t) => {
  const copy = await client.sandbox({ image: await parent.snapshot() });
  t.equal((await copy.exec(`${LOOK}; command -v systemctl`)).stdout, 'kept\ngone\nnone\n');
  t.ok((await parent.exec('echo again > /written')).ok, 'its disk is thawed');
});

t.test('a child boots with its files', async (t) => {
  const [child] = await parent.fork(1);
  await parent.stop();
  const { stdout } = await child!.exec(`${LOOK}; cat /written; systemctl is-active rollbox-screen`);
  t.equal(stdout, 'kept\ngone\nnone\nagain\nactive\n');
});
