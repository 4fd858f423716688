// The family of a rollout: up to its oldest ancestor on record, then down.
import pLimit from 'p-limit';
import { hasCode } from '../../actors/protocol/errors.js';
import type { Parentage } from '../../actors/protocol/events.js';
import type { Source } from '../replay/source.js';
import { verdictOf } from '../replay/timeline-verdict.js';
import type { Timeline } from '../replay/timeline.js';
import type { Branch, ForkTree } from './api.js';
import type { Timelines } from './timelines.js';

const BRANCHES_MAX = 1000;
const ANCESTORS_MAX = 100;
const QUERIES_AT_ONCE = 8;

/** Null if it is no longer on record. A newer attempt may have taken its name. */
async function parentOf(timelines: Timelines, { name, id }: Parentage): Promise<Timeline | null> {
  try {
    let { timeline } = await timelines.fresh(name, null);
    while (timeline.sandbox.id !== id && timeline.sandbox.attempt > 1) {
      ({ timeline } = await timelines.fresh(name, timeline.sandbox.attempt - 1));
    }
    return timeline.sandbox.id === id ? timeline : null;
  } catch (error) {
    if (hasCode(error, 'not-found')) return null;
    throw error;
  }
}

export async function forkTree(
  source: Source,
  timelines: Timelines,
  name: string,
  attempt: number | null,
): Promise<ForkTree> {
  let { timeline: top } = await timelines.fresh(name, attempt);
  for (let depth = 0; top.sandbox.parent && depth < ANCESTORS_MAX; depth++) {
    const parent = await parentOf(timelines, top.sandbox.parent);
    if (!parent) break;
    top = parent;
  }
  const { reward, cause } = verdictOf(top);
  const root: Branch = {
    sandbox: top.sandbox,
    reward,
    blame: cause === 'workload' ? null : cause,
    children: [],
  };

  let room = BRANCHES_MAX - 1;
  let complete = true;
  async function addChildren({ sandbox: { id }, children }: Branch): Promise<void> {
    let after: string | null = null;
    do {
      if (!complete) return;
      const page = await source.rollouts({ parentId: id, after });
      const taken = page.rows.slice(0, room);
      room -= taken.length;
      if (taken.length < page.rows.length) complete = false;
      children.push(...taken.map(({ sandbox, reward, blame }) => ({ sandbox, reward, blame, children: [] })));
      after = page.next;
    } while (after !== null);
  }
  const place = ({ sandbox: { parent } }: Branch): [number, number] => [
    parent?.step ?? 0,
    parent?.index ?? 0,
  ];
  for (let level = [root]; level.length > 0; level = level.flatMap(({ children }) => children)) {
    await pLimit(QUERIES_AT_ONCE).map(level, addChildren);
    for (const { children } of level)
      children.sort((a, b) => place(a)[0] - place(b)[0] || place(a)[1] - place(b)[1]);
  }
  return { root, complete };
}
