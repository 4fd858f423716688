import type { VNode } from 'preact';
import type { JobSummary, Page } from '../../../../actors/protocol/rollouts.js';
import { linkTo } from '../address.js';
import { Await, Empty, Heading, Pager } from '../parts/basics.js';
import { SummaryTable } from '../parts/summary-table.js';
import { useReply } from '../requests.js';

export function Jobs({ query }: { query: URLSearchParams }): VNode {
  const loaded = useReply<Page<JobSummary>>(linkTo('/api/jobs', { after: query.get('after') }));
  return (
    <>
      <Heading title="Jobs" />
      <Await loaded={loaded}>
        {({ rows, next }) =>
          rows.length === 0 ? (
            <Empty title="No rollouts yet">
              Try <code>rollbox run tasks.jsonl --job first</code>, or give your sandboxes the label{' '}
              <code>job</code>.
            </Empty>
          ) : (
            <>
              <SummaryTable
                subject="Job"
                rows={rows}
                labelsOf={(job) => [`job=${job}`]}
                linkOf={(job) => linkTo('/job', { job })}
              />
              <Pager query={query} next={next} />
              <p class="hint">
                Platform, caller and workload count the rollouts that met an error, by whose fault it was. A
                command that merely fails is no error.
                {rows.some(({ value }) => value === null) && (
                  <>
                    {' '}
                    Rollouts without a job are in the <a href="/rollouts">list of all</a>.
                  </>
                )}
              </p>
            </>
          )
        }
      </Await>
    </>
  );
}
