import t from 'tap';
import { CHECKS } from '../judge/verdict.js';
import { catchBugs, FIRST_BUGS, withBug } from '../testing/catch-bugs.js';
import { runNode } from '../testing/command.js';
import { PLANTED_BUGS } from '../testing/planted-bugs.js';

await catchBugs(t, FIRST_BUGS);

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
