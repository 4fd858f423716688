// A page of rollouts, of which two can be picked to compare.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { RolloutSummary } from '../../../../actors/protocol/rollouts.js';
import { showSpan } from '../../../replay/timeline-words.js';
import { go, linkTo } from '../address.js';
import { useKeys, useRowKeys } from '../keys.js';
import { BLAME_TONES, counted, showCount, showDate, visible } from '../words.js';
import { Badge, Reward, Status, Text } from './basics.js';

export interface Picks {
  readonly names: readonly string[];
  readonly toggle: (name: string) => void;
}

/** Kept outside the table, so that a pick outlives a change of filter. */
export function usePicks(first: string | null = null): Picks {
  const [names, setNames] = useState(first ? [first] : []);
  return {
    names,
    toggle: (name) =>
      setNames((before) =>
        before.includes(name) ? before.filter((one) => one !== name) : [...before.slice(0, 1), name],
      ),
  };
}

export function PickBox({ picks, name }: { picks: Picks; name: string }): VNode {
  return (
    <input
      type="checkbox"
      aria-label={`Compare ${visible(name)}`}
      checked={picks.names.includes(name)}
      onChange={() => picks.toggle(name)}
    />
  );
}

export function PickBar({ picks: { names } }: { picks: Picks }): VNode | null {
  const [a, b] = names;
  const link = linkTo('/compare', { a, b });
  useKeys({
    x: () => document.activeElement?.closest('tr, .branch')?.querySelector('input')?.click(),
    c: () => b && go(link),
  });
  if (!a) return null;
  return (
    <div class="pick-bar" role="status">
      <span>
        <Text>{a}</Text> <span class="zero">against</span> {b ? <Text>{b}</Text> : '… pick another'}
      </span>
      {b && (
        <a class="button primary" href={link}>
          Compare
        </a>
      )}
    </div>
  );
}

function Remarks({ row }: { row: RolloutSummary }): VNode {
  const { blame, errorCode, timedOut, outOfMemory, truncated, resumptions, sandbox } = row;
  return (
    <>
      {blame && <Badge tone={BLAME_TONES[blame]}>{`${blame}: ${errorCode ?? 'error'}`}</Badge>}
      {timedOut > 0 && <Badge tone="bad">{counted(timedOut, 'time-out')}</Badge>}
      {outOfMemory > 0 && <Badge tone="bad">{`${outOfMemory} out of memory`}</Badge>}
      {truncated > 0 && <Badge tone="warning">{`${truncated} truncated`}</Badge>}
      {resumptions > 0 && <Badge tone="plain">{counted(resumptions, 'resumption')}</Badge>}
      {sandbox.attempt > 1 && <Badge tone="plain">{`attempt ${sandbox.attempt}`}</Badge>}
    </>
  );
}

export function RolloutTable({ rows, picks }: { rows: readonly RolloutSummary[]; picks: Picks }): VNode {
  useRowKeys();
  return (
    <table>
      <thead>
        <tr>
          <th>Rollout</th>
          <th class="numeric">Reward</th>
          <th>Status</th>
          <th>Remarks</th>
          <th class="numeric">Steps</th>
          <th class="numeric">Took</th>
          <th class="numeric">Began</th>
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => {
          const { id, name, stepCount, createdAtMs, endedAtMs } = row.sandbox;
          return (
            <tr key={id}>
              <td class="name">
                <PickBox picks={picks} name={name} />
                <a data-row href={linkTo('/rollout', { name })}>
                  <Text>{name}</Text>
                </a>
              </td>
              <td class="numeric" data-label="reward">
                <Reward value={row.reward} />
              </td>
              <td>
                <Status sandbox={row.sandbox} />
              </td>
              <td class="remarks">
                <Remarks row={row} />
              </td>
              <td class="numeric" data-label="steps">
                {showCount(stepCount)}
              </td>
              <td class="numeric time wide-only">
                {endedAtMs === null ? '' : showSpan(endedAtMs - createdAtMs)}
              </td>
              <td class="numeric time wide-only">{showDate(createdAtMs)}</td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}
