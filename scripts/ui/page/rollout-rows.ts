// A rollout's rows, kept up to date by asking only for what has changed.
import { useRef } from 'preact/hooks';
import type { RolloutUpdate, RowView } from '../api.js';
import { linkTo } from './address.js';
import { ask, useLoaded, type Loaded } from './requests.js';

export interface Rollout extends Omit<RolloutUpdate, 'rows' | 'more'> {
  readonly rows: readonly RowView[];
  /** The place in `rows` of step N is at N - 1. */
  readonly places: readonly number[];
}

function merge(before: Rollout | null, { rows: changed, more, ...head }: RolloutUpdate): Rollout {
  const kept = before?.epoch === head.epoch ? before : { rows: [], places: [] };
  if (changed.length === 0) return { ...kept, ...head };
  const [rows, places] = [[...kept.rows], [...kept.places]];
  for (const [index, row] of changed) {
    rows[index] = row;
    if (row.type === 'step') places[row.number - 1] = index;
  }
  return { ...head, rows, places };
}

export async function loadRollout(
  name: string,
  attempt: string | null,
  before: Rollout | null,
  signal: AbortSignal,
): Promise<Rollout> {
  for (let rollout = before; ;) {
    const link = linkTo('/api/rollout', { name, attempt, epoch: rollout?.epoch, seen: rollout?.seen });
    const update = await ask<RolloutUpdate>(link, { signal });
    rollout = merge(rollout, update);
    if (!update.more) return rollout;
  }
}

/** Naming the attempt that is already shown loads nothing anew. */
export function useRollout(name: string, attempt: string | null): Loaded<Rollout> {
  const asked = useRef({ attempt, loads: 0, shown: '' }).current;
  if (attempt !== asked.attempt && attempt !== asked.shown) asked.loads++;
  asked.attempt = attempt;
  const loaded = useLoaded<Rollout>(`${asked.loads} ${name}`, (before, signal) =>
    loadRollout(name, asked.attempt, before, signal),
  );
  asked.shown = String(loaded.value?.sandbox.attempt);
  return loaded;
}
