// A full VM on a user's own disk, whose root may set the card up as it likes.
import { TestMachines } from '../../../backends/testing/test-machines.js';
import { VmBackend } from '../../../backends/vm/backend.js';
import '../../testing/test-network.js';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { ensureKernel } from '../../../backends/guest/machine/kernel.js';
import { writeLinuxDisk } from '../../../backends/vm/testing/linux-disk.js';
import { nodeWithOwnStore } from '../../testing/own-store.js';
import { MIRROR, OTHER, expectReach, openScene, refusedOf } from './testing/scene.js';

const ON_LEASE = `#!/bin/sh
[ "$1" = bound ] || exit 0
/busybox ip address add $ip/$mask dev $interface && /busybox ip route add default via $router
echo nameserver $dns > /etc/resolv.conf
`;

const { backend } = await TestMachines.open(t, VmBackend);
const system = await backend.systemDisk();
const { cache } = (await backend.kit.get()).toolkit;
const { node, folder, store } = await nodeWithOwnStore(t);
symlinkSync(cache, join(store, 'machine-cache'));
mkdirSync(join(folder, 'scratch'));
const kernel = await ensureKernel(cache, () => {});
await writeLinuxDisk(join(folder, 'linux.raw'), { store, system, kernel }, join(folder, 'scratch'));
const { client } = await openScene(t, [], node);
await node.succeed(['image', 'import', join(folder, 'linux.raw'), '--guest']);

await t.test('it gets its settings by DHCP, and the rules hold', async (t) => {
  const box = await client.sandbox({
    backend: 'vm',
    image: 'linux',
    network: { allow: ['debian', OTHER.public] },
  });
  await box.files.write('/busybox', readFileSync('/bin/busybox'), { mode: 0o755 });
  await box.files.write('/on-lease', ON_LEASE, { mode: 0o755 });
  t.match(
    await box.exec('/busybox ip link set eth0 up && /busybox udhcpc -i eth0 -n -q -t 30 -s /on-lease'),
    {
      ok: true,
    },
  );
  await expectReach(t, box, {
    'mirror.test:8080': 'open',
    [`${OTHER.public}:8080`]: 'open',
    [`${MIRROR}:8080`]: 'refused',
  });
  t.match(await box.exec(`/busybox ping -c 1 -W 1 ${OTHER.public}`), { ok: false });
  t.hasProps(await refusedOf(client, box.name), [`icmp ${OTHER.public}`, `tcp ${MIRROR}:8080`]);
});
