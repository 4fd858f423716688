// Plants one bug, and prints what the seeds from 1 on find, up to the first that the expected check catches.
// Usage: hunt.js BUG SEEDS [--all], or hunt.js BUG --scale
import { drawPlan } from '../chaos/plan.js';
import { runSeed } from '../chaos/run.js';
import { runScenario } from '../scale/run.js';
import { checkScenario } from '../scale/scenario.js';
import { PLANTED_BUGS } from './planted-bugs.js';

const [name, seeds, all] = process.argv.slice(2);
const bug = PLANTED_BUGS[name];
bug.plant();

const finds = [];
if (seeds === '--scale') {
  const scenario = { cluster: { nodes: 3, graceSeconds: 5 }, workload: { sandboxes: 90, holdSeconds: 1 } };
  finds.push(...(await runScenario(checkScenario(scenario, 'the hunt'), 1)).violations);
}
for (let seed = 1; seed <= Number(seeds); seed++) {
  if (bug.showsIn && !bug.showsIn(drawPlan(seed))) continue;
  const [first] = (await runSeed(seed)).violations;
  if (first) finds.push({ seed, ...first });
  if (first?.check === bug.caughtBy && !all) break;
}
console.log(JSON.stringify(finds));
