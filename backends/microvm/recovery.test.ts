// A daemon is killed at each stage of pausing and waking a microVM.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { Site, exec, ran } from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';

const DAEMON = fileURLToPath(new URL('./testing/doomed-daemon.js', import.meta.url));
const MOMENTS = [
  'after stop',
  'after migrate',
  'saved, before the kill',
  'after migrate-incoming',
  'before cont',
];

const node = await TestMachines.open(t, MicrovmBackend);
const box = await new Site(node.backend).sandbox({ teardown() {} });
const { id } = box.placement;
const work = exec('echo run >> /runs; mkfifo /go; echo begun; read < /go; cat /runs');
const { number } = box.start(work);
await box.printed(number, 'begun');

for (const [round, moment] of MOMENTS.entries()) {
  await t.test(`killed ${moment}`, async (t) => {
    await node.backend.close();
    await node.containers.backend.close();
    const daemon = spawn(process.execPath, [DAEMON, node.home, id, String(number), moment], {
      stdio: 'inherit',
    });
    t.same(await once(daemon, 'exit'), [null, 'SIGKILL']);
    await node.reopen();
    await new Site(node.backend).adopt(box, [number]);
    await node.backend.thaw(id);
    t.equal((await box.shell(`X+=${round}; echo $X`)).out, `${'01234'.slice(0, round + 1)}\n`);
  });
}

await t.test('the command that was running all along ends once', async (t) => {
  const joined = box.guest.run(number, work);
  await box.shell('echo > /go');
  t.has(ran(await joined), { out: 'begun\nrun\n', exitCode: 0 });
  t.same(box.placement.gone, []);
});
