// Jobs, or a job's groups: their rewards, and their failures by blame.
import type { VNode } from 'preact';
import type { JobSummary } from '../../../../actors/protocol/rollouts.js';
import type { Group } from '../../api.js';
import { linkTo, type Fields } from '../address.js';
import { useRowKeys } from '../keys.js';
import { BLAME_TONES, showCount, showDate, showReward } from '../words.js';
import { Badge, Text } from './basics.js';

export const BLAMES = ['platform', 'caller', 'workload'] as const;
export const BLAME_MEANINGS = {
  platform: "Rollbox or its machines failed. Do not score these as the model's.",
  caller: 'The task, or the program that drives it, met an error of its own.',
  workload: 'What ran in the sandbox caused an error. A command that merely fails is not counted.',
};

interface TableProps {
  readonly subject: string;
  readonly rows: readonly (JobSummary & Partial<Group>)[];
  /** The labels that select a row's rollouts. */
  readonly labelsOf: (value: string) => string[];
  readonly linkOf: (value: string) => string;
}

/** From 0 to 1, and wider if a reward is outside that. */
export function rewardScale(rows: readonly JobSummary[]): (reward: number) => number {
  const low = Math.min(0, ...rows.map(({ rewardMin }) => rewardMin ?? 0));
  const high = Math.max(1, ...rows.map(({ rewardMax }) => rewardMax ?? 1));
  return (reward) => (100 * (reward - low)) / (high - low);
}

function Spread({ row, percent }: { row: JobSummary; percent: (reward: number) => number }): VNode | null {
  const { rewardMin: low, rewardMean: mean, rewardMax: high } = row;
  if (low === null || mean === null || high === null) return null;
  const words = `From ${showReward(low)} to ${showReward(high)}, over ${showCount(row.rewarded)} with a reward`;
  return (
    <span class="spread" role="img" aria-label={words} title={words}>
      <i style={{ left: `${percent(low)}%`, right: `${100 - percent(high)}%` }} />
      <b style={{ left: `${percent(mean)}%` }} />
    </span>
  );
}

export function SummaryTable({ subject, rows, labelsOf, linkOf }: TableProps): VNode {
  useRowKeys();
  const percent = rewardScale(rows);
  const count = (
    value: string | null,
    amount: number,
    tone: string,
    path: '/rollouts' | '/search',
    fields: Fields,
  ): VNode => {
    if (amount === 0) return <span class="zero">0</span>;
    const href = value === null ? undefined : linkTo(path, { label: labelsOf(value), ...fields });
    return (
      <a class={`badge ${tone}`} href={href}>
        {showCount(amount)}
      </a>
    );
  };
  return (
    <table>
      <thead>
        <tr>
          <th>
            <Text>{subject}</Text>
          </th>
          <th class="numeric">Rollouts</th>
          <th>Mean reward</th>
          {BLAMES.map((blame) => (
            <th class="numeric" title={BLAME_MEANINGS[blame]}>
              {blame}
            </th>
          ))}
          <th class="numeric">Time-outs</th>
          <th class="numeric">Last active</th>
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={JSON.stringify(row.value)}>
            <td class="name">
              {row.value === null ? (
                <span class="zero">without this label</span>
              ) : (
                <a data-row href={linkOf(row.value)}>
                  <Text>{row.value || '""'}</Text>
                </a>
              )}
              {row.live > 0 && <Badge tone="live">{`${showCount(row.live)} live`}</Badge>}
              {row.flags?.map(({ tone, text }) => (
                <Badge tone={tone}>{text}</Badge>
              ))}
            </td>
            <td class="numeric" data-label="rollouts">
              {showCount(row.rollouts)}
            </td>
            <td class="mean" data-label="mean reward">
              <span class="reward">{showReward(row.rewardMean)}</span>
              <Spread row={row} percent={percent} />
            </td>
            {BLAMES.map((blame) => (
              <td class="numeric" data-label={blame}>
                {count(row.value, row.blamed[blame], BLAME_TONES[blame], '/rollouts', { blame })}
              </td>
            ))}
            <td class="numeric" data-label="time-outs">
              {count(row.value, row.timedOut, 'plain', '/search', { outcome: 'timed-out' })}
            </td>
            <td class="numeric time wide-only">{showDate(row.lastAtMs)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
