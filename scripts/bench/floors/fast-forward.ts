// A rollout that is run, and then run again by a new worker.
import type { Client } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, percentiles, type Report } from '../overcommit/figures.js';
import { sustained, type Latency } from '../samples.js';

export interface ForwardSizes {
  readonly forwardSteps: number;
  readonly forwardRounds: number;
}

const LONGER = 10;

/** Its steps are as cheap to run as any can be, which is the hardest case for the ratio. */
async function play(client: Client, steps: number, replayed: boolean): Promise<void> {
  const box = await client.sandbox({ name: `steps-${steps}` });
  for (let step = 0; step < steps; step++) {
    const result = await box.exec(['echo', `${step}`]);
    if (result.stdout !== `${step}\n` || result.replayed !== replayed)
      throw new Error(
        `Step ${step} gave ${JSON.stringify(result.stdout)}, with replayed: ${result.replayed}.`,
      );
  }
}

async function time(
  client: Client,
  steps: number,
  rounds: number,
): Promise<[run: Latency, forward: Latency]> {
  const run = await sustained(1, 1, () => play(client, steps, false));
  return [run, await sustained(rounds, 1, () => play(client, steps, true))];
}

export async function measureFastForward(node: TemporaryNode, sizes: ForwardSizes): Promise<Report> {
  const { forwardSteps: steps, forwardRounds: rounds } = sizes;
  const client = await node.renew({});
  // The longer goes first, so that the shorter is not flattered by running on a cold node.
  const [longRun, long] = await time(client, LONGER * steps, rounds);
  const [run, short] = await time(client, steps, rounds);
  return {
    run: figure(`running ${steps} steps, and then fast-forwarding`, run.p50Ms, 'ms'),
    ...percentiles('forward', short),
    ratio: figure('running against fast-forwarding', run.p50Ms / short.p50Ms, 'x', ['at least', 20]),
    longRun: figure(`running ${LONGER * steps} steps, and then fast-forwarding`, longRun.p50Ms, 'ms'),
    ...percentiles('longForward', long),
    linearity: figure(
      'a step of the longer against one of the shorter',
      long.p50Ms / LONGER / short.p50Ms,
      'x',
      ['at most', 1.25],
    ),
  };
}
