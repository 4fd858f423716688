import { createHash } from 'node:crypto';
import type { Payload } from '../../actors/protocol/fields.js';
import { align, type Alignment } from './align.js';
import type { Source } from './source.js';
import type { Timeline } from './timeline.js';

async function digest(source: Source, { sandbox }: Timeline, payload: Payload): Promise<string> {
  const hash = createHash('sha256');
  for await (const piece of source.bytes(sandbox, payload)) hash.update(piece);
  return hash.digest('hex');
}

/** Aligns two rollouts, reading the large payloads that only their content can tell apart. */
export function compare(source: Source, left: Timeline, right: Timeline): Promise<Alignment> {
  return align(left.steps, right.steps, async (ours, theirs) => {
    const [a, b] = await Promise.all([digest(source, left, ours), digest(source, right, theirs)]);
    return a === b;
  });
}
