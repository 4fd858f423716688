// One rollout: the verdict, and the timeline that it rests on.
import type { VNode } from 'preact';
import { useCallback, useContext, useMemo, useState } from 'preact/hooks';
import { isLive, type SandboxInfo } from '../../../../actors/protocol/info.js';
import { showSpan, showValue } from '../../../replay/timeline-words.js';
import { labelText, type NoteView, type StepView } from '../../api.js';
import { amend, linkHere, linkTo } from '../address.js';
import { Await, Facts, Heading, Status, Text } from '../parts/basics.js';
import { LongList } from '../parts/long-list.js';
import { Step } from '../parts/step.js';
import { Terminal } from '../parts/terminal.js';
import { VerdictCard } from '../parts/verdict.js';
import { Strip, useWalk } from '../parts/walk.js';
import { AboutContext } from '../requests.js';
import { useRollout, type Rollout } from '../rollout-rows.js';
import { counted, showDate, showMb } from '../words.js';

const ANNOTATION_CHARS = 500;

function Note({ note, sandbox }: { note: NoteView; sandbox: SandboxInfo }): VNode {
  return (
    <div class={`note ${note.tone}`}>
      <div class="note-body">
        <p>
          <strong>
            <Text>{note.label}</Text>
          </strong>{' '}
          <Text>{note.text}</Text>
        </p>
        {note.texts?.map(([name, text]) => (
          <div class={`part ${name}`}>
            <span class="part-name">{name}</span>
            <Terminal text={text} />
          </div>
        ))}
      </div>
      <span class="time">+{showSpan(note.atMs - sandbox.createdAtMs)}</span>
    </div>
  );
}

function Timeline({ rollout, query }: { rollout: Rollout; query: URLSearchParams }): VNode {
  const { sandbox, rows, places } = rollout;
  const [following, setFollowing] = useState(false);
  const canFollow = useContext(AboutContext).live && (isLive(sandbox.status) || following);
  const asked = query.get('step');
  const place = places[Number(asked) - 1];
  const tones = useMemo(
    () =>
      places
        .map((index) => rows[index] as StepView)
        .map(({ running, end }) => (running ? 'plain' : end.tone)),
    [rows],
  );
  const choose = (at: number): void => {
    setFollowing(false);
    // With the attempt, so that the link still means this step after a restart.
    amend({ attempt: sandbox.attempt, step: at + 1 });
  };
  const walk = useWalk(tones, place === undefined ? null : Number(asked) - 1, choose);
  const draw = useCallback(
    (index: number): VNode => {
      const row = rows[index]!;
      if (row.type === 'note') return <Note note={row} sandbox={sandbox} />;
      const at = row.number - 1;
      return (
        <Step sandbox={sandbox} step={row} open={walk.opened.has(at)} onToggle={() => walk.toggle(at)} />
      );
    },
    [rows, walk.opened],
  );
  return (
    <section class="card timeline">
      <div class="toolbar">
        <h2>{counted(places.length, 'step')}</h2>
        <Strip walk={walk} mark="problem" />
        {canFollow && (
          <button type="button" aria-pressed={following} onClick={() => setFollowing(!following)}>
            Follow
          </button>
        )}
      </div>
      {asked && place === undefined && (
        <p class="fault warning" role="alert">
          This rollout has no step <Text>{asked}</Text>.
        </p>
      )}
      <LongList
        label="Timeline"
        count={rows.length}
        chosen={place ?? null}
        jumps={walk.jumps}
        following={following}
        onLeaveEnd={() => setFollowing(false)}
        draw={draw}
        onPoint={(index) => rows[index]?.type === 'step' && choose(rows[index].number - 1)}
      />
    </section>
  );
}

function Details({ sandbox }: { sandbox: SandboxInfo }): VNode {
  const { createdAtMs, endedAtMs, labels, annotations } = sandbox;
  const clipped = (text: string): string =>
    text.length > ANNOTATION_CHARS ? `${text.slice(0, ANNOTATION_CHARS)}…` : text;
  const facts: [string, string][] = [
    [
      'began',
      showDate(createdAtMs) + (endedAtMs === null ? '' : `, took ${showSpan(endedAtMs - createdAtMs)}`),
    ],
    ['image', sandbox.image],
    ['sandbox', `${sandbox.backend}, ${counted(sandbox.cpus, 'core')}, ${showMb(sandbox.memoryMb)}`],
    ['node', sandbox.node],
    ...Object.entries(annotations).map(([key, value]): [string, string] => [
      key,
      clipped(typeof value === 'string' ? value : showValue(value)),
    ]),
  ];
  const job = labels.job === undefined ? [] : [`job=${labels.job}`];
  return (
    <section class="card details" aria-label="Details">
      <Facts facts={facts} />
      <div class="chips">
        {Object.entries(labels).map(([key, value]) => (
          <a
            class="chip"
            href={linkTo('/rollouts', { label: [...new Set([...job, labelText(key, value)])] })}
          >
            <Text>{`${key}=${value}`}</Text>
          </a>
        ))}
      </div>
    </section>
  );
}

function Actions({
  rollout: { sandbox, rows },
  attempt,
}: {
  rollout: Rollout;
  attempt: string | null;
}): VNode {
  const { name, labels, parent } = sandbox;
  const peers = ['job', 'group'].flatMap((key) => (key in labels ? `${key}=${labels[key]}` : []));
  const hasForks = parent || rows.some((row) => row.type === 'step' && row.children.length > 0);
  return (
    <>
      <Status sandbox={sandbox} />
      {sandbox.attempt > 1 && (
        <a class="button" href={linkTo('/rollout', { name, attempt: sandbox.attempt - 1 })}>
          Attempt {sandbox.attempt - 1}
        </a>
      )}
      {sandbox.status === 'restarted' && (
        <a class="button" href={linkTo('/rollout', { name })}>
          Latest attempt
        </a>
      )}
      {hasForks && (
        <a class="button" href={linkTo('/forks', { name, attempt })}>
          Forks
        </a>
      )}
      <a class="button" href={linkTo('/rollouts', { label: peers, pick: name })}>
        Compare with…
      </a>
    </>
  );
}

export function RolloutView({ query }: { query: URLSearchParams }): VNode {
  const [name, attempt] = [query.get('name') ?? '', query.get('attempt')];
  const loaded = useRollout(name, attempt);
  const sandbox = loaded.value?.sandbox;
  const job = sandbox?.labels.job;
  const above = (
    <>
      <a href={job ? linkTo('/job', { job }) : '/rollouts'}>
        <Text>{job || 'Rollouts'}</Text>
      </a>
      {sandbox && sandbox.attempt > 1 && ` · attempt ${sandbox.attempt}`}
    </>
  );
  return (
    <>
      <Heading title={name} above={above}>
        {loaded.value && <Actions rollout={loaded.value} attempt={attempt} />}
      </Heading>
      <Await loaded={loaded}>
        {(rollout) => (
          <div class="rollout">
            <aside>
              <VerdictCard
                verdict={rollout.verdict}
                linkOf={(step) => linkHere({ attempt: rollout.sandbox.attempt, step })}
              />
              <Details sandbox={rollout.sandbox} />
            </aside>
            <Timeline key={rollout.sandbox.id} rollout={rollout} query={query} />
          </div>
        )}
      </Await>
    </>
  );
}
