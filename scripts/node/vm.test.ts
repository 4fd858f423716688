// A full VM on the default image, through a real node. Emulated boots are slow, so one machine serves all.
import t from 'tap';
import { cellsOf, readScreen } from '../../backends/vm/testing/text-screen.js';
import { TestNode, until } from '../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect({ onProgress: (message) => t.comment(message) });
const box = await client.sandbox({ backend: 'vm', secrets: { TOKEN: 'hunter22' } });

let offset = 0;
async function heard(until: string): Promise<string> {
  const output = await box.serial.read({ until, offset, timeoutMs: 180_000 });
  if (!output.found) throw new Error(`The machine said ${JSON.stringify(output.text)}, and not ${until}.`);
  offset = output.nextOffset;
  return output.text;
}

t.test('what is typed at the console shows in a screenshot', async (t) => {
  const alphabet = '0123456789abcdefghijklmnopqrstuvwxyz';
  const before = cellsOf(await box.screenshot());
  // The first row then teaches the test the screen's letters.
  const script = `printf '\\ec'; echo ${alphabet}; echo $((6 * 7)) from $(</proc/1/comm) | tee /tmp/typed`;
  await box.keyboard.type(`${script}; echo shown >/dev/ttyS0`);
  await box.keyboard.press('Enter');
  await heard('shown');
  const screenshot = await box.screenshot();
  t.notSame(cellsOf(screenshot), before);
  const rows = readScreen(screenshot, { cells: cellsOf(screenshot)[0], text: alphabet });
  t.same(rows.slice(0, 2), [alphabet, '42 from systemd']);
  t.equal(await box.files.readText('/tmp/typed'), '42 from systemd\n', 'commands see the same files');
});

t.test('the mouse reaches the system at the right pixels', async (t) => {
  const tablet =
    '/dev/input/$(basename $(dirname $(grep -l Tablet /sys/class/input/event*/device/name) | sed s/.device$//))';
  await box.serial.write(`exec 3<${tablet}; cat <&3 >/tmp/events & echo list""ening\n`);
  await heard('listening');
  await box.mouse.click(100, 50, { button: 'right' });
  await box.mouse.drag(0, 0, 719, 399);
  // The tablet queues 64 events. A machine that answers has taken those so far.
  await box.files.read('/tmp/events');
  await box.mouse.doubleClick(360, 200);
  await box.mouse.scroll(5, 6, { down: 1 });
  await box.mouse.click(7, 8, { button: 'middle' });
  const names = { 0x110: 'left', 0x111: 'right', 0x112: 'middle' };
  const seen = await until('the last event has been read', async () => {
    const events = Buffer.from(await box.files.read('/tmp/events'));
    const [place, lines] = [[0, 0], [] as string[]];
    for (let at = 0; at + 24 <= events.length; at += 24) {
      const [type, code] = [events.readUInt16LE(at + 16), events.readUInt16LE(at + 18)];
      const value = events.readInt32LE(at + 20);
      if (type === 3) place[code] = Math.floor((value * [720, 400][code]) / 0x8000);
      if (type === 1 && code in names) lines.push(`${names[code]} ${value ? 'down' : 'up'} ${place}`);
      if (type === 2) lines.push(`wheel ${value} ${place}`);
    }
    return lines.at(-1)?.startsWith('middle up') ? lines : null;
  });
  t.same(seen, [
    ...['right down 100,50', 'right up 100,50', 'left down 0,0', 'left up 719,399'],
    ...['left down 360,200', 'left up 360,200', 'left down 360,200', 'left up 360,200'],
    ...['wheel -1 5,6', 'middle down 7,8', 'middle up 7,8'],
  ]);
});

t.test("it has base's users and tools, and commands reach systemd", async (t) => {
  const result = await box.exec('id -un; command -v git python3; systemctl is-active rollbox-screen', {
    user: 'user',
  });
  t.equal(result.stdout, 'user\n/usr/bin/git\n/usr/bin/python3\nactive\n', result.stderr);
});

t.test('it goes on after a pause and the death of the daemon', async (t) => {
  await box.shell('KEPT=yes; echo $TOKEN >/tmp/token');
  await box.pause();
  await node.killDaemon();
  await node.up();
  t.equal((await box.shell('echo $KEPT')).stdout, 'yes\n');
  await box.serial.write('echo "[$(</tmp/token)]" o""ver\n');
  t.match(await heard('over'), '[********] over');
});

t.test("a reboot is the workload's fault", async (t) => {
  const ended = box.serial.write('reboot -ff\n').then(() => heard('never'));
  await t.rejects(ended, { code: 'crashed', blame: 'workload' });
});
