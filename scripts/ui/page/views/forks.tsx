// The tree of forks that a rollout belongs to.
import type { VNode } from 'preact';
import type { Branch, ForkTree } from '../../api.js';
import { linkTo } from '../address.js';
import { useRowKeys } from '../keys.js';
import { Await, Badge, Heading, Reward, Status, Text } from '../parts/basics.js';
import { PickBar, PickBox, usePicks, type Picks } from '../parts/rollout-table.js';
import { useReply } from '../requests.js';
import { BLAME_TONES, counted } from '../words.js';

function Limb({ branch, current, picks }: { branch: Branch; current: string; picks: Picks }): VNode {
  const { sandbox, reward, blame, children } = branch;
  const { name, attempt, parent } = sandbox;
  return (
    <li>
      <div class="branch" aria-current={name === current || undefined}>
        <PickBox picks={picks} name={name} />
        <a data-row href={linkTo('/rollout', { name, attempt })}>
          <Text>{name}</Text>
        </a>
        <span class="time">
          {parent && `from step ${parent.step}, `}
          {counted(sandbox.stepCount, 'step')}
        </span>
        {blame && <Badge tone={BLAME_TONES[blame]}>{`${blame} error`}</Badge>}
        <Status sandbox={sandbox} />
        <Reward value={reward} />
      </div>
      {children.length > 0 && (
        <ul>
          {children.map((child) => (
            <Limb key={child.sandbox.id} branch={child} current={current} picks={picks} />
          ))}
        </ul>
      )}
    </li>
  );
}

export function Forks({ query }: { query: URLSearchParams }): VNode {
  const where = { name: query.get('name') ?? '', attempt: query.get('attempt') };
  const loaded = useReply<ForkTree>(linkTo('/api/forks', where));
  const picks = usePicks();
  useRowKeys();
  const above = (
    <a href={linkTo('/rollout', where)}>
      <Text>{where.name}</Text>
    </a>
  );
  return (
    <>
      <Heading title="Forks" above={above} />
      <Await loaded={loaded}>
        {({ root, complete }) => (
          <section class="card">
            {root.sandbox.parent && (
              <p class="hint">
                This tree's root is a fork of <Text>{root.sandbox.parent.name}</Text>, which is not on record
                here, or is too far up.
              </p>
            )}
            <ul class="tree">
              <Limb branch={root} current={where.name} picks={picks} />
            </ul>
            {root.children.length === 0 && <p class="hint">No fork of it is on record.</p>}
            {!complete && <p class="hint">The tree is larger. These are the branches nearest to its root.</p>}
          </section>
        )}
      </Await>
      <PickBar picks={picks} />
    </>
  );
}
