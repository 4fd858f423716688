import type { IncomingMessage } from 'node:http';
import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import type { JobSummary } from '../../actors/protocol/rollouts.js';
import type { StepRow } from '../replay/timeline.js';
import { Access } from './access.js';
import { rankGroups } from './groups.js';
import { pngSize } from './png.js';
import { FULL, PREVIEW, viewOf } from './step-view.js';
import { png } from './testing/rollouts.js';

const sent = (headers: object) => ({ headers }) as IncomingMessage;

t.test('only addresses and known names are answered', async (t) => {
  const access = new Access(null, ['Proxy.example']);
  for (const host of ['127.0.0.1:80', '[::1]:7411', 'localhost', 'proxy.example:443']) {
    t.doesNotThrow(() => access.checkHost(sent({ host })), host);
  }
  for (const host of [undefined, '127.0.0.1.example', 'localhost.example:80', 'a@localhost']) {
    t.throws(() => access.checkHost(sent({ host })), { status: 403 });
  }
});

t.test("guessing is cut off, and does not lock out the link's holder", async (t) => {
  const access = new Access('token', []);
  const signIn = (credential: string) => () => access.signIn(sent({ authorization: `Bearer ${credential}` }));
  for (let guess = 0; guess < 60; guess++) t.throws(signIn('null'), { status: 401 });
  t.throws(signIn('token'), { status: 429 });
  t.doesNotThrow(signIn(access.key));
});

t.test('groups stand out by blame, or by a reward far from the rest', async (t) => {
  const group = (rewardMean: number | null, value: number, platform = 0) =>
    ({
      value: String(value),
      rewardMean,
      timedOut: 0,
      blamed: { platform, caller: 0, workload: 0 },
    }) as JobSummary;
  const flagged = (means: (number | null)[], ...more: JobSummary[]) =>
    rankGroups([...means.map((mean, at) => group(mean, at)), ...more])
      .filter(({ flags }) => flags.length > 0)
      .map(({ value, flags }) => `${value}: ${flags.map(({ text }) => text)}`);
  t.same(flagged([0.7, 0.8, 0, 0.75, 0.7, null], group(0.7, 9, 2)), [
    '9: 2 platform failures',
    '2: reward far below the rest',
  ]);
  t.same(flagged([0, 0, 0, 1]), ['3: reward far above the rest']);
  for (const alike of [[], [1, 0], [0, 0, 0, 0], [0.3, 0.3, 0.3, 0.1 + 0.2], [0, 0.25, 0.5, 0.75, 1]]) {
    t.same(flagged(alike), [], String(alike));
  }
});

t.test('every kind of step has a view', async (t) => {
  async function shown(kind: string, data: Uint8Array, extent = PREVIEW) {
    const step = { action: { kind }, title: '', atMs: 0, outcome: 'done', result: { kind: 'data', data } };
    return (await viewOf(step as StepRow, extent, null)).parts[0]?.content;
  }
  t.same(await shown('screenshot', png(8, 6)), { type: 'image', width: 8, height: 6 });
  t.match(await shown('serial', encode({ offset: 0, data: Buffer.from('login: ') })), { head: 'login: ' });
  t.match(await shown('remember', encode({ a: [1] }), FULL), { head: '{\n  "a": [\n    1\n  ]\n}' });
  t.same(await shown('remember', Buffer.from([0x92])), { type: 'binary' });
  t.same(await shown('read', Buffer.from([1, 0, 2])), { type: 'binary' });
  t.match(await shown('of-a-later-release', Buffer.from('plain')), { head: 'plain', cut: false });
  t.match(await shown('read', Buffer.from('x'.repeat(60_000))), {
    head: /^x{600}$/,
    tail: /^x{600}$/,
    cut: true,
  });
  t.equal(pngSize(png(100_000, 1)), null, 'a picture too large to draw is not shown');
});
