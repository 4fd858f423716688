// Two rollouts side by side, aligned.
import type { VNode } from 'preact';
import { useCallback, useMemo } from 'preact/hooks';
import type { Alignment, Difference } from '../../../replay/align.js';
import type { StepView } from '../../api.js';
import { amend, linkTo } from '../address.js';
import { Await, Empty, Heading, Reward, Text } from '../parts/basics.js';
import { LongList } from '../parts/long-list.js';
import { Step } from '../parts/step.js';
import { Strip, useWalk } from '../parts/walk.js';
import { ask, useLoaded } from '../requests.js';
import { loadRollout, type Rollout } from '../rollout-rows.js';
import { counted } from '../words.js';

const DIFFERENCES: Readonly<Record<Difference, string>> = {
  'only-left': 'only in A',
  'only-right': 'only in B',
  action: 'different actions',
  outcome: 'different outcomes',
  value: 'different remembered values',
  output: 'different output',
};

interface Comparison {
  readonly a: Rollout;
  readonly b: Rollout;
  readonly alignment: Alignment;
}

function Side({
  letter,
  rollout: { sandbox, verdict, places },
}: {
  letter: string;
  rollout: Rollout;
}): VNode {
  return (
    <section class={`card verdict side ${verdict.tone}`}>
      <div class="score">
        <a href={linkTo('/rollout', { name: sandbox.name, attempt: sandbox.attempt })}>
          <span class="letter">{letter}</span> <Text>{sandbox.name}</Text>
        </a>
        <Reward value={verdict.reward} />
      </div>
      <p class="hint">
        {counted(places.length, 'step')}. {verdict.headline}
      </p>
    </section>
  );
}

function Pairs({ a, b, alignment, query }: Comparison & { query: URLSearchParams }): VNode {
  const { pairs, partsAt, inOrder } = alignment;
  const tones = useMemo(
    () =>
      pairs.map(({ difference }) => (!difference ? 'plain' : difference === 'outcome' ? 'bad' : 'warning')),
    [pairs],
  );
  const asked = query.has('row') ? Number(query.get('row')) - 1 : (partsAt ?? -1);
  const choose = (at: number): void => amend({ row: at + 1 });
  const walk = useWalk(tones, pairs[asked] ? asked : null, choose);
  const draw = useCallback(
    (at: number): VNode => {
      const { left, right, difference } = pairs[at]!;
      const half = (letter: string, { sandbox, rows, places }: Rollout, number: number | null): VNode => {
        const step = rows[places[(number ?? 0) - 1] ?? -1] as StepView | undefined;
        return (
          <div class={step ? 'half' : 'half absent'} data-letter={letter}>
            {step && (
              <Step
                sandbox={sandbox}
                step={step}
                brief={!difference}
                open={walk.opened.has(at)}
                onToggle={() => walk.toggle(at)}
              />
            )}
          </div>
        );
      };
      return (
        <div class={`pair ${difference ? `differs ${tones[at]}` : 'same'}`}>
          {difference && (
            <div class="difference">
              {at === partsAt && <strong>They part here: </strong>}
              {DIFFERENCES[difference]}
            </div>
          )}
          {half('A', a, left)}
          {half('B', b, right)}
        </div>
      );
    },
    [pairs, a.rows, b.rows, walk.opened],
  );
  if (pairs.length === 0) return <Empty title="No steps">Neither rollout has taken a step.</Empty>;
  return (
    <section class="card timeline">
      <div class="toolbar">
        <h2>
          {partsAt === null
            ? 'No difference'
            : partsAt === 0
              ? 'Apart from the start'
              : `Alike for ${counted(partsAt, 'step')}`}
        </h2>
        <Strip walk={walk} mark="difference" />
      </div>
      {inOrder && (
        <p class="fault warning">They have too little in common to align, so steps are paired in order.</p>
      )}
      <LongList
        label="Pairs of steps"
        count={pairs.length}
        chosen={walk.chosen}
        jumps={walk.jumps}
        draw={draw}
        onPoint={choose}
      />
    </section>
  );
}

export function Compare({ query }: { query: URLSearchParams }): VNode {
  const field = (key: string): string | null => query.get(key);
  const fields = { a: field('a'), b: field('b'), aAttempt: field('aAttempt'), bAttempt: field('bAttempt') };
  const link = linkTo('/api/compare', fields);
  const loaded = useLoaded<Comparison>(link, async (before, signal) => {
    const [a, b] = await Promise.all([
      loadRollout(fields.a ?? '', fields.aAttempt, before?.a ?? null, signal),
      loadRollout(fields.b ?? '', fields.bAttempt, before?.b ?? null, signal),
    ]);
    const unchanged = before?.a.rows === a.rows && before.b.rows === b.rows;
    return { a, b, alignment: unchanged ? before.alignment : await ask<Alignment>(link, { signal }) };
  });
  return (
    <>
      <Heading title="Compare" above={<a href="/rollouts">Rollouts</a>} />
      <Await loaded={loaded}>
        {(comparison) => (
          <>
            <div class="sides">
              <Side letter="A" rollout={comparison.a} />
              <Side letter="B" rollout={comparison.b} />
            </div>
            <Pairs {...comparison} query={query} />
          </>
        )}
      </Await>
    </>
  );
}
