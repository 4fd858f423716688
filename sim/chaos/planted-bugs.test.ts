import t from 'tap';
import { CHECKS } from '../judge/verdict.js';
import { runNode } from '../testing/command.js';
import { PLANTED_BUGS } from '../testing/planted-bugs.js';

/** Any change to the actors shifts what a seed does, so the search may go far beyond the usual few seeds. */
const SEEDS_MAX = 1000;

const PLANT = new URL('../testing/plant.js', import.meta.url);
const withBug = (name: string) => ({ NODE_OPTIONS: `--import ${PLANT.href}`, PLANTED_BUG: name });

for (const [name, { caughtBy, scripts }] of Object.entries(PLANTED_BUGS)) {
  await t.test(`${name}: caught by ${caughtBy}`, async (t) => {
    if (scripts) {
      const ran = await runNode(scripts, [], withBug(name));
      return void t.match(ran, { code: 1, stdout: `"check": "${caughtBy}"` });
    }
    const { code, stdout, stderr } = await runNode('sim/testing/hunt.js', [name, String(SEEDS_MAX)]);
    t.equal(code, 0, stderr);
    const found = JSON.parse(stdout).at(-1);
    t.equal(found?.check, caughtBy, `seed ${found?.seed}: ${found?.message}`);
  });
}

await t.test('every check has a bug that it catches', async (t) => {
  t.same(new Set(Object.values(PLANTED_BUGS).map(({ caughtBy }) => caughtBy)), new Set(Object.keys(CHECKS)));
});

await t.test('a failing campaign shows a transcript, and a command that fails in the same way', async (t) => {
  const env = withBug('a step run before its append');
  const campaign = await runNode('scripts/cli/main.js', ['sim', '--seeds', '10', '--jobs', '1'], env);
  t.match(campaign, { code: 1, stdout: / s +n\d +box r\d#\d begins step \d+/ });

  const [violation] = /VIOLATION of journal-first.*/.exec(campaign.stdout);
  const [, command] = /Repeat it with: rollbox (.*)/.exec(campaign.stdout);
  const again = await runNode('scripts/cli/main.js', command.split(' '), env);
  t.equal(again.code, 1);
  t.ok(again.stdout.includes(violation));
});
