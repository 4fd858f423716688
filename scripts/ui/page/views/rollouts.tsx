import type { VNode } from 'preact';
import { SANDBOX_STATUSES } from '../../../../actors/protocol/info.js';
import type { Page, RolloutSummary } from '../../../../actors/protocol/rollouts.js';
import { Await, Empty, Heading, Pager } from '../parts/basics.js';
import { Choice, LabelFilter, SearchField } from '../parts/filters.js';
import { PickBar, RolloutTable, usePicks } from '../parts/rollout-table.js';
import { BLAMES } from '../parts/summary-table.js';
import { useReply } from '../requests.js';

export function Rollouts({ query }: { query: URLSearchParams }): VNode {
  const loaded = useReply<Page<RolloutSummary>>(`/api/rollouts?${query}`);
  const picks = usePicks(query.get('pick'));
  return (
    <>
      <Heading title="Rollouts" />
      <div class="filters">
        <SearchField query={query} field="name" label="Find by name" />
        <Choice query={query} field="status" label="Status" unset="any" options={SANDBOX_STATUSES} />
        <Choice query={query} field="blame" label="Blame" unset="any" options={BLAMES} />
        <Choice query={query} field="order" label="First" unset="newest" options={['oldest']} />
        <LabelFilter query={query} />
      </div>
      <Await loaded={loaded}>
        {({ rows, next }) => (
          <>
            {rows.length > 0 ? (
              <RolloutTable rows={rows} picks={picks} />
            ) : (
              <Empty title={query.size > 0 ? 'No rollout matches' : 'No rollouts yet'}>
                {query.size > 0 ? <a href="/rollouts">Clear the filters</a> : 'Every sandbox is listed here.'}
              </Empty>
            )}
            <Pager query={query} next={next} />
          </>
        )}
      </Await>
      <PickBar picks={picks} />
    </>
  );
}
