import t from 'tap';
import { RARE_PATHS } from '../../actors/ports/world.js';
import { sim } from '../testing/command.js';
import { FAULT_KINDS } from './plan.js';

await t.test('300 seeds pass, and reach every rare path and every fault', async (t) => {
  const { code, stdout } = await sim('--seeds', '300', '--jobs', '2', '--json');
  const { violations, unreached, paths, faults } = JSON.parse(stdout);
  t.same({ code, violations, unreached }, { code: 0, violations: [], unreached: [] });
  t.same(Object.keys(paths), RARE_PATHS);
  t.same(Object.keys(faults), FAULT_KINDS);
});

await t.test('a seed gives the same run, byte for byte, and another seed another', async (t) => {
  const [first, again, other] = await Promise.all(
    ['7', '7', '8'].map((seed) => sim('--seed', seed, '--transcript', '--json')),
  );
  t.equal(again.stdout, first.stdout);
  const { digest, violations, transcript } = JSON.parse(first.stdout);
  t.match(digest, /^[0-9a-f]{32}$/);
  t.same(violations, []);
  t.ok(transcript.some((line: string) => / stores r\d+#1 step 1 accepted/.test(line)));
  t.not(JSON.parse(other.stdout).digest, digest);
});

await t.test('a run does not depend on the seeds that its process ran before it', async (t) => {
  const [alone, shared] = await Promise.all(
    ['1', '3'].map((jobs) => sim('--seeds', '18', '--jobs', jobs, '--json')),
  );
  t.equal(alone.code, 0);
  t.equal(shared.stdout, alone.stdout);
});

await t.test('flags that do not go together are refused', async (t) => {
  t.match(await sim('--seeds', '0'), { code: 2, stderr: /whole number from 1/ });
  t.match(await sim('--seeds', '5', '--transcript'), { code: 2, stderr: /cannot be used with/ });
  t.match(await sim('--html', 'page.html'), { code: 2, stderr: /Add --scenario/ });
});
