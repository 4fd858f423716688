import { errorOf, exec, ran, type Group, type Site } from './driver.js';

export async function lifecycleRows(t: Group, site: Site): Promise<void> {
  const { backend } = site;

  await t.test('an unknown image is not found', async (t) => {
    t.has(await errorOf(backend.resolve('no-such-image', [])), { code: 'not-found' });
  });

  await t.test('a sandbox is listed from its creation until it is destroyed', async (t) => {
    t.same(await backend.list(), []);
    const [box, other] = [await site.sandbox(t), await site.sandbox(t)];
    t.same((await backend.list()).sort(), [box.placement.id, other.placement.id].sort());
    t.equal(box.guest.highWater, 0);
    t.has(await box.exec('echo hello'), { outcome: 'exited', exitCode: 0, signal: null, out: 'hello\n' });

    await backend.destroy(box.placement.id);
    await backend.destroy(box.placement.id);
    t.same(await backend.list(), [other.placement.id]);
    t.has(await errorOf(box.exec('echo late')), { code: 'lost', blame: 'platform' });
    t.equal(await backend.adopt(box.placement, []), null);
    t.same(box.placement.gone, [], 'destroying it is no loss');
    t.equal(await other.text('echo still'), 'still');
  });

  await t.test('only the same incarnation is adopted', async (t) => {
    const box = await site.sandbox(t);
    t.equal(await backend.adopt({ ...box.placement, incarnation: 2 }, []), null);
    t.equal(await backend.adopt(await site.placement(), []), null);
    await site.adopt(box, []);
    t.equal(await box.text('echo adopted'), 'adopted');
  });

  await t.test('no step is begun twice', async (t) => {
    const box = await site.sandbox(t);
    await box.guest.run(1, exec('echo acknowledged'));
    box.guest.acknowledge(1);
    await box.guest.run(2, exec('echo dropped'));
    await box.guest.run(5, exec('echo first'));

    await site.adopt(box, [1, 3, 5, 6]);
    t.equal(box.guest.highWater, 5);
    for (const number of [1, 2, 3]) {
      const error = await errorOf(box.guest.run(number, exec('echo again')));
      t.has(error, { code: 'outcome-unknown', blame: 'platform' }, `step ${number}`);
    }
    t.equal(ran(await box.guest.run(5, exec('echo again'))).out, 'first\n');
    t.equal(ran(await box.guest.run(6, exec('echo new'))).out, 'new\n');
  });

  await t.test('secrets reach commands, and come back on adoption', async (t) => {
    const box = await site.sandbox(t, { env: { PLAIN: 'plain', TOKEN: 'covered' } });
    await box.guest.setSecrets({ TOKEN: 'first-value', OTHER: 'other-value' });
    await box.guest.setSecrets({ TOKEN: 'second-value' });
    await site.adopt(box, []);
    t.same([...box.guest.secretValues].sort(), ['first-value', 'other-value', 'second-value']);
    t.equal(await box.text('echo $PLAIN $TOKEN $OTHER'), 'plain second-value other-value');
    t.equal(await box.text('echo $TOKEN', { env: { TOKEN: 'own' } }), 'own');
  });
}
