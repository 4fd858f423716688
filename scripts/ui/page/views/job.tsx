// One job: its totals, and its groups with the odd ones first.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { JobSummary, Page, RolloutSummary } from '../../../../actors/protocol/rollouts.js';
import { labelText, type JobDetail } from '../../api.js';
import { linkTo } from '../address.js';
import { Await, Heading, Pager } from '../parts/basics.js';
import { Choice } from '../parts/filters.js';
import { PickBar, RolloutTable, usePicks } from '../parts/rollout-table.js';
import { BLAMES, BLAME_MEANINGS, SummaryTable, rewardScale } from '../parts/summary-table.js';
import { useReply } from '../requests.js';
import { BLAME_TONES, counted, showCount, showReward, visible } from '../words.js';

const GROUPS_AT_ONCE = 50;
const BARS_MAX = 400;

function Totals({ job, label }: { job: JobSummary; label: string }): VNode {
  return (
    <div class="tiles">
      <a class="card" href={linkTo('/rollouts', { label })}>
        <span class="eyebrow">Rollouts{job.live > 0 && `, ${showCount(job.live)} live`}</span>
        <strong>{showCount(job.rollouts)}</strong>
      </a>
      <div class="card">
        <span class="eyebrow">
          Mean reward{job.rewarded < job.rollouts && `, over ${showCount(job.rewarded)}`}
        </span>
        <strong>{showReward(job.rewardMean)}</strong>
      </div>
      {BLAMES.map((blame) => (
        <a class="card" href={linkTo('/rollouts', { label, blame })} title={BLAME_MEANINGS[blame]}>
          <span class="eyebrow">{`${blame[0]?.toUpperCase()}${blame.slice(1)} errors`}</span>
          <strong class={job.blamed[blame] > 0 ? BLAME_TONES[blame] : 'zero'}>
            {showCount(job.blamed[blame])}
          </strong>
        </a>
      ))}
    </div>
  );
}

function Groups({
  detail,
  label,
  query,
}: {
  detail: JobDetail;
  label: string;
  query: URLSearchParams;
}): VNode {
  const { groups, keys, complete } = detail;
  const by = detail.by ?? '';
  const [shown, setShown] = useState(GROUPS_AT_ONCE);
  const labelsOf = (value: string): string[] => [label, labelText(by, value)];
  const linkOf = (value: string): string => linkTo('/rollouts', { label: labelsOf(value) });
  const percent = rewardScale(groups);
  const odd = groups.filter(({ flags }) => flags.length > 0).length;
  const bars = groups
    .filter(({ value }) => value !== null)
    .slice(0, BARS_MAX)
    .sort((a, b) => (a.value ?? '').localeCompare(b.value ?? '', 'en', { numeric: true }));
  return (
    <>
      <section class="card">
        <div class="card-head">
          <h2>
            {odd === 0 ? 'None' : showCount(odd)} of {counted(groups.length, 'group')}{' '}
            {odd > 1 ? 'stand' : 'stands'} out
          </h2>
          <Choice query={query} field="by" label="Group by" options={keys} value={by} />
        </div>
        {/* The table has the same links, for keys and screen readers. */}
        <div class="bars" aria-hidden="true" style={{ '--count': bars.length }}>
          {bars.map(({ value, rewardMean, flags }) => (
            <a
              tabIndex={-1}
              class={flags[0]?.tone}
              href={linkOf(value ?? '')}
              title={`${visible(value ?? '')}: ${showReward(rewardMean)}`}
            >
              {rewardMean !== null && <i style={{ height: `${percent(rewardMean)}%` }} />}
            </a>
          ))}
        </div>
        <p class="hint">
          Mean reward of {groups.length > BARS_MAX ? `the ${BARS_MAX} oddest groups` : 'each group'}, by name.
          Below, the oddest come first.{!complete && ' The job has more groups: these are the newest.'}
        </p>
      </section>
      <SummaryTable subject={by} rows={groups.slice(0, shown)} labelsOf={labelsOf} linkOf={linkOf} />
      {shown < groups.length && (
        <div class="pager">
          <button type="button" onClick={() => setShown(shown * 2)}>
            Show more
          </button>
        </div>
      )}
    </>
  );
}

function Ungrouped({ label, query }: { label: string; query: URLSearchParams }): VNode {
  const loaded = useReply<Page<RolloutSummary>>(
    linkTo('/api/rollouts', { label, after: query.get('after') }),
  );
  const picks = usePicks();
  return (
    <Await loaded={loaded}>
      {({ rows, next }) => (
        <>
          <RolloutTable rows={rows} picks={picks} />
          <Pager query={query} next={next} />
          <p class="hint">
            Give rollouts a label such as <code>group</code>, and this page shows which group stands out.
          </p>
          <PickBar picks={picks} />
        </>
      )}
    </Await>
  );
}

export function Job({ query }: { query: URLSearchParams }): VNode {
  const job = query.get('job') ?? '';
  const label = `job=${job}`;
  const loaded = useReply<JobDetail>(linkTo('/api/job', { job, by: query.get('by') }));
  return (
    <>
      <Heading title={job} above={<a href="/">Jobs</a>}>
        <a class="button" href={linkTo('/search', { label })}>
          Search its steps
        </a>
      </Heading>
      <Await loaded={loaded}>
        {(detail) => (
          <>
            <Totals job={detail.job} label={label} />
            {detail.by === null ? (
              <Ungrouped label={label} query={query} />
            ) : (
              <Groups detail={detail} label={label} query={query} />
            )}
          </>
        )}
      </Await>
    </>
  );
}
