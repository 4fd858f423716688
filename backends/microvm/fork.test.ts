// The core of snapshots and forks of microVMs. The files named *.long.test.ts have the rest.
import t from 'tap';
import { Site, exec, gate, ran, shell } from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';
import { ownMachineStore } from './testing/own-store.js';

const { backend } = await TestMachines.open(t, MicrovmBackend, { store: await ownMachineStore(t) });
const site = new Site(backend);

const parent = await site.sandbox(t);
const { id, spec } = parent.placement;
await parent.shell('cd /tmp; kept=yes; echo file > note; rm /etc/issue; echo shared > /dev/shm/note');
const server = parent.start(
  exec(`mkfifo /ask /answer; echo up; read word < /ask; echo "$word" > /answer; echo done`),
);
await parent.printed(server.number, 'up');
const busy = parent.start(shell(`echo held; ${gate('/go')}; echo rest >> /ran`));
await parent.printed(busy.number, 'held');
const queued = parent.start(shell('echo queued >> /ran'));

const memory = await backend.snapshot(id, spec.image, undefined, 'memory');

t.test("a child goes on with its parent's processes and shell", async (t) => {
  const child = await site.sandbox(t, { image: memory });
  t.equal(child.guest.highWater, 0, 'its steps count from 1');
  t.equal(await child.text('touch /go; echo child > /ask; cat /answer'), 'child', 'the server is there');
  const seen = await child.shell('echo $kept $PWD $(<note) $(</dev/shm/note) ${ROLLBOX_MEMORY-}; cat /ran');
  t.equal(
    seen.out,
    'yes /tmp file shared\nrest\n',
    'the running shell step went on, and the queued one never began',
  );

  await t.test('its files are a snapshot like any other', async (t) => {
    await child.text('echo more >> /tmp/note');
    const image = await backend.snapshot(child.placement.id, memory);
    t.strictSame({ ...image, layers: image.layers.slice(0, -1) }, spec.image);
    const heir = await site.sandbox(t, { image });
    t.equal(await heir.text('cat /tmp/note; test -e /etc/issue || echo gone'), 'file\nmore\ngone');
  });
});

t.test('the parent goes on, with all of its steps', async (t) => {
  t.equal(await parent.text('touch /go; echo parent > /ask; cat /answer /tmp/note'), 'parent\nfile');
  t.equal(ran(await server.end).out, 'up\ndone\n');
  await queued.end;
  t.equal(await parent.read('/ran'), 'rest\nqueued\n');
});
