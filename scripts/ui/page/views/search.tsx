// Steps, found across rollouts.
import type { VNode } from 'preact';
import type { Page, StepMatch, StepOutcome } from '../../../../actors/protocol/rollouts.js';
import type { Tone } from '../../../replay/timeline-words.js';
import { linkHere, linkTo } from '../address.js';
import { useRowKeys } from '../keys.js';
import { Await, Badge, Empty, Heading, Pager, Reward, Text } from '../parts/basics.js';
import { Choice, LabelFilter, SearchField } from '../parts/filters.js';
import { BLAMES } from '../parts/summary-table.js';
import { withoutColours } from '../parts/terminal.js';
import { useReply } from '../requests.js';
import { BLAME_TONES, visible } from '../words.js';

const OUTCOME_TONES: Readonly<Record<StepOutcome, Tone>> = {
  ok: 'good',
  failed: 'bad',
  signaled: 'bad',
  'timed-out': 'bad',
  'out-of-memory': 'bad',
  error: 'bad',
  done: 'plain',
};

const oneLine = (text: string): string => visible(withoutColours(text).replace(/\r?\n/g, ' ↵ '));

function Ending({ match: { outcome, exitCode, blame } }: { match: StepMatch }): VNode {
  if (outcome === null) return <Badge tone="live">running</Badge>;
  if (blame) return <Badge tone={BLAME_TONES[blame]}>{`${blame} error`}</Badge>;
  return <Badge tone={OUTCOME_TONES[outcome]}>{outcome === 'failed' ? `exit ${exitCode}` : outcome}</Badge>;
}

function Match({ match }: { match: StepMatch }): VNode {
  const { name, attempt, step, kind, title, excerpt, reward } = match;
  const isTitle = excerpt && excerpt.before + excerpt.match + excerpt.after === title;
  return (
    <tr>
      <td class="name match">
        <a data-row href={linkTo('/rollout', { name, attempt, step })}>
          <Text>{name}</Text> <span class="zero">step {step}</span>
        </a>
        {!isTitle && <pre>{oneLine(title)}</pre>}
        {excerpt && (
          <pre class={isTitle ? '' : 'excerpt'}>
            {oneLine(excerpt.before)}
            <mark>{oneLine(excerpt.match)}</mark>
            {oneLine(excerpt.after)}
          </pre>
        )}
      </td>
      <td class="time">
        <Text>{kind}</Text>
      </td>
      <td>
        <Ending match={match} />
      </td>
      <td class="numeric" data-label="reward">
        <Reward value={reward} />
      </td>
    </tr>
  );
}

export function Search({ query }: { query: URLSearchParams }): VNode {
  useRowKeys();
  const asked = ['text', 'outcome', 'blame'].some((field) => query.get(field));
  const loaded = useReply<Page<StepMatch>>(asked ? `/api/search?${query}` : null);
  const results = ({ rows, next }: Page<StepMatch>): VNode => (
    <>
      {rows.length === 0 ? (
        <Empty title="No step matches">
          The text is matched as you typed it, in any case. It is no pattern.
        </Empty>
      ) : (
        <table>
          <thead>
            <tr>
              <th>Step</th>
              <th>Kind</th>
              <th>Outcome</th>
              <th class="numeric">Reward</th>
            </tr>
          </thead>
          <tbody>
            {rows.map((match) => (
              <Match key={JSON.stringify([match.name, match.attempt, match.step])} match={match} />
            ))}
          </tbody>
        </table>
      )}
      <Pager query={query} next={next} />
    </>
  );
  return (
    <>
      <Heading title="Search steps" />
      <div class="filters">
        <SearchField query={query} field="text" label="Find a command, a path or output" focused={!asked} />
        <Choice query={query} field="in" label="In" unset="all" options={['input', 'output']} />
        <Choice
          query={query}
          field="outcome"
          label="Outcome"
          unset="any"
          options={Object.keys(OUTCOME_TONES)}
        />
        <Choice query={query} field="blame" label="Blame" unset="any" options={BLAMES} />
        <LabelFilter query={query} />
      </div>
      {asked ? (
        <Await loaded={loaded}>{results}</Await>
      ) : (
        <Empty title="Ask about every step at once">
          <span class="chips">
            <a class="chip" href={linkHere({ text: 'tests/', in: 'input' })}>
              Who read the tests folder?
            </a>
            <a class="chip" href={linkHere({ outcome: 'timed-out' })}>
              What timed out?
            </a>
            <a class="chip" href={linkHere({ blame: 'platform' })}>
              Where did the platform fail?
            </a>
          </span>
        </Empty>
      )}
    </>
  );
}
