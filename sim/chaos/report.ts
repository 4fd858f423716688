import { excerpt } from '../judge/transcript.js';
import { CHECKS } from '../judge/verdict.js';
import { SEEDS_FOR_COVERAGE, type CampaignResult } from './campaign.js';
import type { SeedResult } from './run.js';

const EXCERPT_LINES = 60;

const number = (value: number): string => value.toLocaleString('en-US');

function counts(of: Readonly<Partial<Record<string, number>>>): string {
  const entries = Object.entries(of).sort(([one], [other]) => (one < other ? -1 : 1));
  return entries.map(([name, count]) => `${name} ${count}`).join(', ') || 'none';
}

/** `whole`: all of the transcript, not only the end of what bears on the violation. */
export function describeSeed(result: SeedResult, whole: boolean): string {
  const { seed, plan, violations, transcript } = result;
  const [first] = violations;
  const shown = whole || !first ? transcript : excerpt(transcript ?? [], first.message, EXCERPT_LINES);
  return [
    ...(shown ? [...shown, ''] : []),
    `Seed ${seed}: ${plan.nodes} nodes, ${result.sandboxes} sandboxes, ${result.steps} steps, ` +
      `${number(result.events)} events in ${number(Math.round(result.virtualMs / 1000))} virtual seconds.`,
    `Faults: ${counts(result.faults)}.`,
    `Rare paths: ${counts(result.paths)}.`,
    `Digest: ${result.digest}`,
    ...violations.map(
      ({ check, atMs, message }) =>
        `VIOLATION of ${check} at ${atMs / 1000} s: ${message}\n  (${CHECKS[check]})`,
    ),
    first ? `Repeat it with: rollbox sim --seed ${seed} --transcript` : 'No violation.',
  ].join('\n');
}

export function describeCampaign(result: CampaignResult): string {
  const { seeds, firstSeed, totals, failures, failedSeeds, unreached } = result;
  const [first, ...others] = failures;
  const missed =
    seeds < SEEDS_FOR_COVERAGE
      ? `Not reached (fails a campaign of ${SEEDS_FOR_COVERAGE} or more)`
      : 'NEVER REACHED';
  return [
    ...(first ? [describeSeed(first, false), ''] : []),
    ...others.map(
      ({ seed, violations: [one] }) => `rollbox sim --seed ${seed}  # ${one!.check}: ${one!.message}`,
    ),
    `Seeds ${firstSeed} to ${firstSeed + seeds - 1}: ${number(totals.sandboxes)} sandboxes, ` +
      `${number(totals.steps)} steps, ${number(totals.events)} events in ` +
      `${(totals.virtualMs / 3_600_000).toFixed(1)} virtual hours.`,
    `Seeds that met each fault: ${counts(result.faults)}.`,
    `Seeds that reached each rare path: ${counts(result.paths)}.`,
    ...(unreached.length > 0 ? [`${missed}: ${unreached.join(', ')}.`] : []),
    `Digest: ${result.digest}`,
    failedSeeds.length > 0 ? `${failedSeeds.length} of ${number(seeds)} seeds FAILED.` : 'No violation.',
  ].join('\n');
}
