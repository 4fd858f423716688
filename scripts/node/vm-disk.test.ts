// A full VM on a user's disk with no guest, through a real node. backends/vm/testing/tiny-system.s has its commands.
import { mkdirSync, readFileSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { machineFolder, machineIds } from '../../backends/host/qemu/folders.js';
import { runTool } from '../../backends/host/tools.js';
import { cellsOf } from '../../backends/vm/testing/text-screen.js';
import { writeTinyDisk } from '../../backends/vm/testing/tiny-disk.js';
import type { Sandbox } from '../../sdk/index.js';
import { nodeWithOwnStore } from '../testing/own-store.js';
import { CHECKOUT, until } from '../testing/test-node.js';

const { node, folder, store } = await nodeWithOwnStore(t);
const cache = join(process.env.ROLLBOX_STORE || join(CHECKOUT, '.cache/store'), 'machine-cache');
mkdirSync(cache, { recursive: true, mode: 0o700 });
symlinkSync(cache, join(store, 'machine-cache'));
await writeTinyDisk(join(folder, 'tiny.raw'));
await runTool('qemu-img', ['convert', '-O', 'qcow2', join(folder, 'tiny.raw'), join(folder, 'tiny.qcow2')]);
await Promise.all([node.succeed(['image', 'import', 'tiny.qcow2']), node.up()]);
const client = await node.connect({ onProgress() {} });

const TINY = { backend: 'vm', image: 'tiny', memoryMb: 32 } as const;

async function heard(box: Sandbox, until: string, offset = 0) {
  const output = await box.serial.read({ until, offset, timeoutMs: 180_000 });
  if (!output.found) throw new Error(`The machine said ${JSON.stringify(output.text)}, and not ${until}.`);
  return output;
}

async function boot(options: object = {}): Promise<Sandbox> {
  const box = await client.sandbox({ ...TINY, ...options });
  await heard(box, 'count 0\r\n');
  return box;
}

const BOOTED = 'count 0\r\n'.length;

t.test('keys, the screen and the serial port, and their replay', async (t) => {
  const text = 'The quick brown fox: 0123456789 @^&()[]{}<>?/\\|~`\'"-_=;,.';
  const rollout = async (box: Sandbox) => {
    const before = await box.screenshot();
    await box.keyboard.type(text, { delayMs: 0 });
    await box.keyboard.press(['shift+z', 'ctrl+a', 'Enter']);
    const typed = await heard(box, '\r', BOOTED);
    await box.serial.write('\nserial');
    return {
      before,
      typed,
      echoed: await heard(box, 'serial', typed.nextOffset),
      after: await box.screenshot(),
    };
  };
  const first = await rollout(await boot({ name: 'screen' }));
  t.equal(first.typed.text, `${text}Z\x01\r`);
  t.has(first.echoed, { text: '\nserial', offset: first.typed.nextOffset, found: true });
  const lengths = (png: Uint8Array): number[] =>
    cellsOf(png)
      .map((row) => row.length)
      .filter(Boolean);
  t.same(lengths(first.after), [...lengths(first.before), text.length + 2, 'serial'.length]);

  const box = await boot({ name: 'screen' });
  t.same(await rollout(box), first, 'a second worker gets what was recorded');
  const { nextOffset } = first.echoed;
  t.has(await box.serial.read({ offset: nextOffset, until: 'x', timeoutMs: 100 }), {
    text: '',
    found: false,
  });
  await t.rejects(box.serial.read({ offset: nextOffset + 1 }), { code: 'invalid', message: /past the/ });
  await box.mouse.drag(1, 1, 719, 399, { hold: 'ctrl' });
  await box.mouse.scroll(1, 1, { down: -1 });
  await t.rejects(box.mouse.click(720, 0), { code: 'invalid', message: /720 by 400/ });
  await t.rejects(box.exec('true'), { code: 'unsupported', message: /no Rollbox guest/ });
  await t.rejects(box.files.read('/x'), { code: 'unsupported', blame: 'caller' });

  const { steps, sandbox } = await client.history('screen');
  t.match(sandbox.accelerator, /^(kvm|emulation)$/);
  t.same(steps[1].value, first.before);
  t.has(steps[2].action, { kind: 'keyboard', text });
  t.has(steps[4].value, { text: first.typed.text, found: true });
  await box.stop();
});

t.test('a disk and a screen are for full VMs only', async (t) => {
  for (const backend of ['container', 'microvm'] as const)
    await t.rejects(client.sandbox({ backend, image: 'tiny' }), {
      code: 'unsupported',
      message: /backend: 'vm'/,
    });
  await t.rejects(client.sandbox({ layers: ['tiny'] }), {
    code: 'unsupported',
    message: /cannot be stacked/,
  });
  await t.rejects(client.sandbox({ ...TINY, layers: ['base'] }), { code: 'unsupported' });
  const box = await client.sandbox();
  await t.rejects(box.screenshot(), { code: 'unsupported' });
  await box.exec('true');
  t.has((await client.history(box.name)).steps, [{ id: 1, action: { kind: 'exec' } }]);
  await box.stop();
});

t.test('an image that only claims to be a disk does not boot', async (t) => {
  const tree = join(folder, 'false');
  mkdirSync(tree);
  symlinkSync(join(folder, 'tiny.qcow2'), join(tree, 'disk.qcow2'));
  await node.succeed(['image', 'import', tree]);
  const { env } = (await client.images.find('tiny'))!;
  await client.images.define({ name: 'claim', from: 'false', settings: { env } });
  await t.rejects(client.sandbox({ ...TINY, image: 'claim' }), { message: /has a layer that is none/ });
});

t.test('input is sent at most once, across a pause and the death of the daemon', async (t) => {
  const box = await boot();
  const other = await client.attach(box.name);
  const cutShort = box.keyboard.type('a'.repeat(1000), { delayMs: 5000 }).catch((error: unknown) => error);
  const following = box.keyboard.type('b');
  const log = join(machineFolder(node.home, 'vm', box.id), 'serial.log');
  await until('the first key has arrived', () => readFileSync(log).includes('\r\na'));
  await node.killDaemon();
  const sentBytes = Number(readFileSync(log).readBigUInt64LE());
  await node.up();
  t.has(await cutShort, { code: 'outcome-unknown', blame: 'platform' });
  await following;
  const typed = await heard(other, 'b', BOOTED);
  t.match(typed.text, /^a+b$/);
  t.ok(typed.nextOffset <= sentBytes + 2, 'at most the key that was on its way came after the death');

  await box.pause();
  await node.killDaemon();
  await node.up();
  await box.keyboard.type('c');
  t.equal((await heard(box, 'c', typed.nextOffset)).text, 'c');
  await box.stop();
});

t.test('a reboot keeps the disk, and so do a fork and its own fork', async (t) => {
  const box = await boot();
  await box.serial.write('+');
  const added = await heard(box, 'count 1\r\n');
  await box.serial.write('#');
  await heard(box, 'count 1\r\n', added.nextOffset);
  const [child] = await box.fork(1);
  t.equal((await heard(child, '\n')).text, 'count 1\r\n');
  await child.serial.write('+');
  await heard(child, 'count 2');
  const grandchild = await client.sandbox({ ...TINY, image: await child.snapshot() });
  t.equal((await heard(grandchild, '\n')).text, 'count 2\r\n');

  for (const [machine, command, message] of [
    [child, '!', /shut down/],
    [grandchild, '%', /panicked/],
  ] as const) {
    const ended = machine.serial.write(command).then(() => heard(machine, 'never'));
    await t.rejects(ended, { code: 'crashed', blame: 'workload', message });
  }
  process.kill(Number(readFileSync(join(machineFolder(node.home, 'vm', box.id), 'pid'), 'utf8')), 'SIGKILL');
  await t.rejects(heard(box, 'never'), { blame: 'platform' }, 'a QEMU that is killed is our loss');
});

t.test('secrets are masked, and diskMb bounds what a machine writes', async (t) => {
  await node.succeed(['image', 'import', 'tiny.raw', 'sata', '--bus', 'sata']);
  const box = await boot({ image: 'sata', diskMb: 8, secrets: { TOKEN: 'hunter22' } });
  await box.serial.write('<hunter22>');
  t.equal((await heard(box, '>', BOOTED)).text, '<********>');
  const ended = box.serial.write('$').then(() => heard(box, 'never'));
  await t.rejects(ended, { code: 'crashed', blame: 'workload', message: /diskMb of 8/ });
});

t.test('a disk whose guest never starts can be stopped while it is waited for', async (t) => {
  await node.succeed(['image', 'import', 'tiny.qcow2', 'no-guest', '--guest']);
  await until('the earlier machines are gone', async () => (await machineIds(node.home, 'vm')).length === 0);
  const opened = client.sandbox({ ...TINY, name: 'no-guest', image: 'no-guest' }).catch(() => {});
  await until('its machine is there', async () => (await machineIds(node.home, 'vm')).length > 0);
  await client.stop({ name: 'no-guest' });
  await opened;
  await until('its machine is gone', async () => (await machineIds(node.home, 'vm')).length === 0);
  t.has((await client.history('no-guest')).sandbox, { status: 'stopped' });
});

t.test('down leaves nothing of a machine', async (t) => {
  const box = await boot();
  const machine = machineFolder(node.home, 'vm', box.id);
  const isInside = (pid: string): boolean => {
    try {
      return readFileSync(`/proc/${pid}/cgroup`, 'utf8').includes(box.id);
    } catch {
      return false;
    }
  };
  t.equal(readdirSync('/proc').filter(isInside).length, 3, 'QEMU, its keeper and the recorder');
  t.ok((await leftovers(node.home)).includes(`folder ${machine}`));
  await node.down();
  t.same(await leftovers(node.home), []);
});
