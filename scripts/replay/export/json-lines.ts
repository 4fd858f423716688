// A trajectory as one line of JSON. docs/search.md describes it; fields may be added, and none taken away.
import type { RolloutSummary } from '../../../actors/protocol/rollouts.js';
import { evolveSummary, initialSummary } from '../../../actors/sandbox/summary.js';
import { rolloutJson } from '../json.js';
import { readerOf } from '../payload-bytes.js';
import { Timeline } from '../timeline.js';
import type { Exported } from './masking.js';

const FORMAT = 1;

/** The pieces of one line, its newline included. */
export function jsonLine({ trajectory, bytes }: Exported): AsyncGenerator<string> {
  let summary!: RolloutSummary;
  for (const event of trajectory.events) {
    summary =
      event.type === 'created'
        ? initialSummary(event, event.atMs)
        : evolveSummary(summary, event, event.atMs);
  }
  const { sandbox, ...verdict } = summary;
  const read = readerOf({ bytes: (_, payload) => bytes(payload) }, sandbox);
  return rolloutJson({ format: FORMAT, ...sandbox, ...verdict }, new Timeline(trajectory), read);
}
