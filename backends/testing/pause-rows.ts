import { setTimeout as delay } from 'node:timers/promises';
import { errorOf, exec, gate, ran, type Group, type Site, until } from './driver.js';

/** These need no command but `echo`. */
export async function restRows(t: Group, site: Site): Promise<void> {
  const { backend } = site;

  await t.test('a frozen sandbox can be adopted, given secrets, read from and woken', async (t) => {
    const box = await site.sandbox(t);
    const { id } = box.placement;
    await backend.thaw(id, true);
    const { number, end } = box.start(exec('echo before'));
    await end;
    await backend.freeze(id);
    await backend.freeze(id);

    await site.adopt(box, [number]);
    await backend.freeze(id);
    await box.guest.setSecrets({ TOKEN: 'given-while-frozen' });
    t.equal(ran(await box.guest.run(number, exec('echo again'))).out, 'before\n');
    t.equal(await box.printed(number, 'before'), 'before\n');
    await backend.thaw(id, true);
    await backend.thaw(id, false);
    t.equal(await box.text('echo $TOKEN'), 'given-while-frozen');
  });

  await t.test('a frozen sandbox can be destroyed', async (t) => {
    const box = await site.sandbox(t);
    const { id } = box.placement;
    await box.shell('echo started');
    await backend.freeze(id);
    await backend.destroy(id);
    t.notOk((await backend.list()).includes(id));
    t.has(await errorOf(backend.freeze(id)), { code: 'lost' });
    t.has(await errorOf(backend.thaw(id, true)), { code: 'lost' });
  });

  await t.test('measures come in the order asked, and reclaiming freezes nothing', async (t) => {
    const box = await site.sandbox(t);
    const { id } = box.placement;
    const [missing, use] = await backend.measure(['absent', id]);
    t.equal(missing, null);
    t.same(Object.keys(use).sort(), ['cacheMb', 'cpuMs', 'memoryMb', 'swapMb']);
    for (const what of ['cache', 'memory'] as const) {
      t.ok((await backend.reclaim(id, what)) >= 0);
      t.equal(await box.text(`echo ${what}`), what);
    }
  });
}

export async function pauseRows(t: Group, site: Site): Promise<void> {
  const { backend } = site;

  await t.test('five rounds of changes hold through pausing and waking', async (t) => {
    const box = await site.sandbox(t, { image: { env: { PATH: '/opt/t/bin:/usr/bin:/bin' } } });
    const { id } = box.placement;
    const files = (await box.text('ls /usr/bin/sha*sum | head -5')).split('\n');
    await box.shell(`for n in 0 1 2 3 4; do ${gate('/tmp/go$n')}; echo $n >> /tmp/job; done &`);
    for (const [round, file] of files.entries()) {
      await box.shell(`echo ${round} >> /tmp/log; rm ${file}; X="$X"${round}`);
      await backend.freeze(id);
      await backend.reclaim(id, 'memory');
      await backend.thaw(id, round % 2 === 0);
      await box.shell(`touch /tmp/go${round}; until grep -qs ${round} /tmp/job; do sleep 0.02; done`);
    }
    const { out } = await box.shell(`echo $X $(cat /tmp/log /tmp/job) $PATH; ls ${files.join(' ')}`);
    t.equal(out, '01234 0 1 2 3 4 0 1 2 3 4 /opt/t/bin:/usr/bin:/bin\n');
  });

  await t.test("a pause stops a running command and its clock, across a daemon's restart", async (t) => {
    const box = await site.sandbox(t);
    const { id } = box.placement;
    const beat = box.start(exec('while :; do printf x; sleep 0.01; done'));
    await box.printed(beat.number, 'x');
    const beats = async (): Promise<number> =>
      (await box.guest.output(beat.number, 0, 0, 0)).stdout.data.length;

    const work = exec('sleep 1000', { timeoutMs: box.paced(500) });
    const startedMs = performance.now();
    const { number } = box.start(work);
    await backend.freeze(id);
    const frozenMs = performance.now();
    await site.adopt(box, [beat.number, number]);
    const before = await beats();
    await box.guest.output(beat.number, before + 2, 0, 100);
    // What is checked below holds for any length of pause. This one is longer than the command's limit.
    await delay(box.paced(700));
    t.ok((await beats()) <= before + 2, 'only a write that was under way may arrive');
    const pausedMs = performance.now() - frozenMs;
    await backend.thaw(id, true);

    const end = ran(await box.guest.run(number, work));
    t.equal(end.outcome, 'timed-out');
    t.ok(end.durationMs >= box.paced(500) && end.durationMs <= performance.now() - startedMs - pausedMs + 1);
    await until('the command goes on', async () => (await beats()) > before + 2);
  });

  await t.test('memory, cache and CPU time are measured, and cache is given back', async (t) => {
    const box = await site.sandbox(t);
    const { id } = box.placement;
    const measure = async () => (await backend.measure([id]))[0];
    // The backends differ. A machine's own memory and files count too, and it tells of its cache in its own time.
    const isMachine = backend.kind !== 'container';
    if (isMachine) await box.text('head -c 1 /dev/zero > /dev/shm/held; head -c 1 /dev/zero > /file');
    const ownMb = isMachine ? (await measure()).memoryMb : 0;
    await box.text('head -c 24M /dev/zero > /dev/shm/held; head -c 40M /dev/zero > /file');
    let before = await measure();
    if (isMachine) {
      await until('the machine has told', async () => {
        before = await measure();
        return before.cacheMb > 36 && before.memoryMb < ownMb + 36;
      });
    }
    t.ok(
      before.memoryMb + before.swapMb > 20 && before.memoryMb < ownMb + 36,
      `memory: ${before.memoryMb}, of which its own ${ownMb}`,
    );
    t.ok(before.cacheMb > 36 && before.cpuMs > 0, `cache: ${before.cacheMb}`);

    let givenMb = 0;
    await until('the cache is gone', async () => {
      givenMb += await backend.reclaim(id, 'cache');
      const { cacheMb } = await measure();
      return isMachine ? cacheMb < before.cacheMb - 36 && givenMb > 30 : cacheMb < 4;
    });
    t.ok(givenMb > 30, `given back: ${givenMb}`);
    t.has(await measure(), { swapMb: 0 });
    t.equal(await box.text('cat /file /dev/shm/held | wc -c'), String(64 << 20));
  });
}
