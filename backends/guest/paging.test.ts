// The guest's rules for a node that is short of memory, on counters that the test writes.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { errorOf } from '../testing/driver.js';
import { BareGuest, compileGuest, scratchFolder } from './testing/bare-guest.js';

const LOOP = 'while :; do :; done';
const [patient, impatient] = [
  await compileGuest(t, '-O0'),
  await compileGuest(t, '-O0', '-DALLOWANCE_MIN=0'),
];

/** With no counter of CPU time, nothing that the sandbox does looks like progress. */
async function guestOn(t, program: string, shortUntilUs: bigint) {
  const file = join(await scratchFolder(t), 'shortage');
  await writeFile(file, `${shortUntilUs}\n`);
  return (await BareGuest.start(t, program, { '--shortage-fd': file })).connect();
}

await t.test('a command that a shortage holds up is stalled, never timed out', async (t) => {
  const box = await guestOn(t, impatient, 2n ** 62n);
  t.has(await errorOf(box.exec(LOOP, { timeoutMs: 100 })), { code: 'stalled', blame: 'platform' });
});

await t.test('a shortage does not excuse sleeping', async (t) => {
  const box = await guestOn(t, patient, 2n ** 62n);
  t.has(await box.exec('sleep 1000', { timeoutMs: 100 }), { outcome: 'timed-out' });
});

await t.test('a shortage that is over excuses nothing', async (t) => {
  const box = await guestOn(t, patient, process.hrtime.bigint() / 1000n);
  t.has(await box.exec(LOOP, { timeoutMs: 100 }), { outcome: 'timed-out' });
});

await t.test(
  "a machine's waits for its host are excused by their sum, however late they are told",
  async (t) => {
    const file = join(await scratchFolder(t), 'stall');
    const tell = (totalUs: number) =>
      writeFile(file, `0 ${String(totalUs).padStart(19, '0')} 0\n`, { flag: 'r+' });
    await writeFile(file, '');
    await tell(3_600_000_000);
    const box = await (await BareGuest.start(t, patient, { '--stall-fd': file })).connect();
    t.has(
      await box.exec('sleep 1000', { timeoutMs: 100 }),
      { outcome: 'timed-out' },
      'earlier waits buy nothing',
    );

    const script = `printf '0 %019d 0\\n' 3601000000 1<>${file}; ${LOOP}`;
    const { outcome, durationMs } = await box.exec(script, { cpuTimeoutMs: 200 });
    t.equal(outcome, 'timed-out');
    t.ok(durationMs >= 1100, `the loop had its limit and the second that was told: ${durationMs} ms`);
  },
);
