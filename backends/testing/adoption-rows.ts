import type { Source } from '../../actors/ports/backend.js';
import {
  digestOf,
  exec,
  gate,
  MiB,
  patternSource,
  ran,
  shell,
  until,
  write,
  type Group,
  type Site,
} from './driver.js';

/** Gives about half of its bytes and then nothing more, as a daemon that dies does. */
function halfOf(sizeBytes: number): { source: Source; stuck: Promise<void> } {
  let source: Source;
  const stuck = new Promise<void>((resolve) => {
    source = patternSource(sizeBytes, (offset) => offset > sizeBytes / 2 && new Promise(() => resolve()));
  });
  return { source: source!, stuck };
}

export async function adoptionRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t);

  await t.test('a running command is joined: every line once, and its exit code, each time', async (t) => {
    const work = exec(`echo run >>/tmp/runs; echo one; ${gate('/tmp/go')}; echo two; exit 4`);
    const { number } = box.start(work);
    await box.printed(number, 'one');
    await site.adopt(box, [number]);
    const joined = box.guest.run(number, work);
    await box.exec('touch /tmp/go');
    t.has(ran(await joined), { out: 'one\ntwo\n', exitCode: 4 });
    await site.adopt(box, [number]);
    t.has(ran(await box.guest.run(number, work)), { out: 'one\ntwo\n', exitCode: 4 });
    t.equal(await box.read('/tmp/runs'), 'run\n');
  });

  await t.test('the shell keeps its state and its queue', async (t) => {
    const works = [shell(`X=1; echo in; ${gate('/tmp/go2')}`), shell('echo $((++X))')];
    const numbers = works.map((work) => box.start(work).number);
    await box.exec(['true']);
    await site.adopt(box, numbers);
    const ends = works.map((work, index) => box.guest.run(numbers[index], work));
    await box.exec('touch /tmp/go2');
    t.same(
      (await Promise.all(ends)).map((end) => ran(end).out),
      ['in\n', '2\n'],
    );
  });

  await t.test('stdin and writes go on where they were, without repeating a byte', async (t) => {
    const whole = patternSource(3 * MiB);
    const digest = await digestOf(whole.read(0));
    const [stdin, data] = [halfOf(3 * MiB), halfOf(3 * MiB)];
    const summing = box.start(exec(['md5sum'], { stdin: stdin.source })).number;
    const writing = box.start(write('/tmp/resumed', data.source)).number;
    await Promise.all([stdin.stuck, data.stuck]);
    await site.adopt(box, [summing, writing]);
    const [summed] = await Promise.all([
      box.guest.run(summing, exec(['md5sum'], { stdin: whole })),
      box.guest.run(writing, write('/tmp/resumed', whole)),
    ]);
    t.equal(ran(summed).out, `${digest}  -\n`);
    t.equal(await box.text(['md5sum', '/tmp/resumed']), `${digest}  /tmp/resumed`);
  });

  await t.test('a read that was cut short is read again from its start', async (t) => {
    const work = { kind: 'read', path: '/tmp/resumed', bytesMax: 3 * MiB } as const;
    const { number, end } = box.start(work);
    const chunks = (await end).chunks[Symbol.asyncIterator]();
    for (let count = 0; count < 3; count++) await chunks.next();
    await site.adopt(box, [number]);
    const again = await box.guest.run(number, work);
    t.equal(await digestOf(again.chunks), await digestOf(patternSource(3 * MiB).read(0)));
  });

  await t.test('a step that is no longer open is killed and forgotten', async (t) => {
    box.start(exec(['sleep', '800']));
    await until('it runs', () => box.holds('pgrep -fx "sleep 800"'));
    await site.adopt(box, []);
    await until('it is gone', async () => !(await box.holds('pgrep -fx "sleep 800"')));
    t.same(box.placement.gone, []);
  });
}
