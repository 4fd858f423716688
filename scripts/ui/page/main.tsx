// The page's entry: signing in, the frame around every view, and the keys that work everywhere.
import { render, type VNode } from 'preact';
import { useEffect, useErrorBoundary, useRef, useState } from 'preact/hooks';
import type { About, ViewPath } from '../api.js';
import { go, useAddress } from './address.js';
import { useKeys } from './keys.js';
import { Empty, Text } from './parts/basics.js';
import { Help } from './parts/help.js';
import { AboutContext, SIGNED_OUT, ask, type Failure } from './requests.js';
import { Compare } from './views/compare.js';
import { Forks } from './views/forks.js';
import { Job } from './views/job.js';
import { Jobs } from './views/jobs.js';
import { Nodes } from './views/nodes.js';
import { RolloutView } from './views/rollout.js';
import { Rollouts } from './views/rollouts.js';
import { Search } from './views/search.js';
import { SignIn, signIn } from './views/sign-in.js';

type View = (props: { query: URLSearchParams }) => VNode;

const VIEWS: Record<ViewPath, readonly [View, tab: ViewPath]> = {
  '/': [Jobs, '/'],
  '/job': [Job, '/'],
  '/rollouts': [Rollouts, '/rollouts'],
  '/rollout': [RolloutView, '/rollouts'],
  '/compare': [Compare, '/rollouts'],
  '/forks': [Forks, '/rollouts'],
  '/search': [Search, '/search'],
  '/nodes': [Nodes, '/nodes'],
};
const TABS = { '/': 'Jobs', '/rollouts': 'Rollouts', '/search': 'Search', '/nodes': 'Nodes' };

function Guarded({ view: Shown, query }: { view: View; query: URLSearchParams }): VNode {
  const [error] = useErrorBoundary() as [unknown, unknown];
  if (!error) return <Shown query={query} />;
  return (
    <Empty title="This view could not be drawn">
      <Text>{String(error)}</Text>
    </Empty>
  );
}

function Frame({ about }: { about: About }): VNode {
  const { pathname, searchParams: query } = useAddress();
  const [view, tab] = VIEWS[pathname as ViewPath];
  const subject = JSON.stringify([pathname, pathname === '/rollout' && query.get('name')]);
  const main = useRef<HTMLElement>(null);
  const help = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [subject]);
  useKeys({
    ...Object.fromEntries(Object.keys(TABS).map((path, at) => [at + 1, () => go(path)])),
    '/': () => {
      const field = document.querySelector<HTMLInputElement>('input[type=search]');
      if (field) field.focus();
      else go('/search');
    },
    '?': () => help.current?.showModal(),
  });
  return (
    <AboutContext.Provider value={about}>
      <header class="top">
        <a class="brand" href="/" aria-label="Rollbox">
          <img src="/icon.svg" alt="" width="22" height="22" />
          <span>Rollbox</span>
        </a>
        <nav aria-label="Views">
          {Object.entries(TABS).map(([path, title]) => (
            <a href={path} aria-current={path === tab ? 'page' : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <span class="origin">
          <Text>{about.origin}</Text>
        </span>
        <button type="button" aria-label="Keys and help" onClick={() => help.current?.showModal()}>
          ?
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        <Guarded key={subject} view={view} query={query} />
      </main>
      <Help dialog={help} />
    </AboutContext.Provider>
  );
}

/** A sign-in link's key leaves the address before anything else happens, so that no copied link holds it. */
async function enter(): Promise<About> {
  const key = new URLSearchParams(location.hash.slice(1)).get('key');
  if (key) {
    history.replaceState(null, '', location.pathname + location.search);
    await signIn(key);
  }
  return ask<About>('/api/about');
}

function App(): VNode | null {
  const [state, setState] = useState<{ about?: About; problem?: string } | null>(null);
  const tryToEnter = (): void => {
    const hadKey = location.hash !== '';
    enter().then(
      (about) => setState({ about }),
      ({ status, message }: Failure) => setState({ problem: hadKey || status !== 401 ? message : undefined }),
    );
  };
  useEffect(() => {
    addEventListener(SIGNED_OUT, () => setState((before) => (before?.about ? {} : before)));
    addEventListener('hashchange', tryToEnter);
    tryToEnter();
  }, []);
  if (!state) return null;
  return state.about ? <Frame about={state.about} /> : <SignIn problem={state.problem} onDone={tryToEnter} />;
}

render(<App />, document.body.appendChild(document.createElement('div')));
