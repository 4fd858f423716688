import { availableParallelism } from 'node:os';
import { SingleBar } from 'cli-progress';
import { failure } from '../../../actors/protocol/errors.js';
import { SEEDS_FOR_COVERAGE, runCampaign } from '../../../sim/chaos/campaign.js';
import { describeCampaign, describeSeed } from '../../../sim/chaos/report.js';
import { runSeed } from '../../../sim/chaos/run.js';
import { EXIT } from '../exit-codes.js';
import { print, printJson } from '../print.js';
import type { SimOptions } from '../sim.js';

export async function chaos({
  seed,
  seeds,
  jobs,
  transcript = false,
  json,
  nodes,
  html,
}: SimOptions): Promise<void> {
  if (nodes !== undefined || html !== undefined) {
    throw failure('invalid', '--nodes and --html belong to a scenario. Add --scenario scale-unit.');
  }
  if (seeds === undefined && (seed !== undefined || transcript)) {
    const result = await runSeed(seed ?? 1, transcript);
    if (json) printJson(result);
    else print(describeSeed(result, transcript));
    if (result.violations.length > 0) process.exitCode = EXIT.failure;
    return;
  }

  const count = seeds ?? SEEDS_FOR_COVERAGE;
  const bar = new SingleBar({
    format: '{bar} {value} of {total} seeds, {failed} failed',
    clearOnComplete: true,
  });
  let failed = 0;
  bar.start(count, 0, { failed });
  const result = await runCampaign({
    firstSeed: seed ?? 1,
    seeds: count,
    jobs: jobs ?? availableParallelism(),
    onResult: ({ violations }) => bar.increment({ failed: (failed += Math.sign(violations.length)) }),
  }).finally(() => bar.stop());
  if (json) printJson(result);
  else print(describeCampaign(result));
  if (!result.ok) process.exitCode = EXIT.failure;
}
