// The small pieces that every view is made of.
import type { ComponentChildren, VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import { isLive, type SandboxInfo } from '../../../../actors/protocol/info.js';
import type { Tone } from '../../../replay/timeline-words.js';
import { linkHere } from '../address.js';
import type { Loaded } from '../requests.js';
import { BLAME_TONES, showReward, visible } from '../words.js';

interface Parent {
  readonly children?: ComponentChildren;
}

/** Text that a sandbox or another user chose. It cannot reorder itself or what is around it. */
export function Text({ children }: { children: string }): VNode {
  return <bdi>{visible(children)}</bdi>;
}

export function Badge({ tone, children }: { tone: Tone | 'live'; children: string }): VNode {
  return (
    <span class={`badge ${tone}`}>
      <Text>{children}</Text>
    </span>
  );
}

export function Status({ sandbox: { status, error } }: { sandbox: SandboxInfo }): VNode {
  if (isLive(status)) return <Badge tone={status === 'paused' ? 'warning' : 'live'}>{status}</Badge>;
  const asked = status === 'stopped' || status === 'restarted';
  return <Badge tone={error && !asked ? BLAME_TONES[error.blame] : 'plain'}>{status}</Badge>;
}

export function Reward({ value }: { value: number | null }): VNode {
  const tone = value === null ? 'none' : value <= 0 ? 'bad' : value >= 1 ? 'good' : 'plain';
  return <span class={`reward ${tone}`}>{showReward(value)}</span>;
}

export function Heading(props: { title: string; above?: ComponentChildren } & Parent): VNode {
  useEffect(() => void (document.title = `${visible(props.title)} · Rollbox`), [props.title]);
  return (
    <div class="heading">
      <div>
        {props.above && <div class="above">{props.above}</div>}
        <h1>
          <Text>{props.title}</Text>
        </h1>
      </div>
      <div class="actions">{props.children}</div>
    </div>
  );
}

export function Empty({ title, children }: { title: string } & Parent): VNode {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

/** Draws what has loaded, or why nothing has. What was loaded stays up through a failure, marked as stale. */
export function Await<Value>(props: {
  loaded: Loaded<Value>;
  children: (value: Value) => ComponentChildren;
}): VNode {
  const { value, failure } = props.loaded;
  if (value !== null) {
    return (
      <>
        {failure && (
          <div class="stale" role="alert">
            <strong>Not updating.</strong> <Text>{failure.message}</Text>
          </div>
        )}
        {props.children(value)}
      </>
    );
  }
  if (!failure) {
    return (
      <div class="loading" role="status">
        Loading…
      </div>
    );
  }
  return (
    <div role="alert">
      <Empty title={failure.status === 404 ? 'Not found' : 'This could not be loaded'}>
        <Text>{failure.message}</Text>
      </Empty>
    </div>
  );
}

export function Pager({ query, next }: { query: URLSearchParams; next: string | null }): VNode {
  return (
    <div class="pager">
      {query.has('after') && (
        <a class="button" href={linkHere({ after: null })}>
          First page
        </a>
      )}
      {next && (
        <a class="button" href={linkHere({ after: next })}>
          Next page
        </a>
      )}
    </div>
  );
}

export function Facts({ facts }: { facts: readonly (readonly [string, string])[] }): VNode {
  return (
    <dl class="facts">
      {facts.map(([name, value]) => (
        <div>
          <dt>
            <Text>{name}</Text>
          </dt>
          <dd>
            <Text>{value}</Text>
          </dd>
        </div>
      ))}
    </dl>
  );
}
