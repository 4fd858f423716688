import t from 'tap';
import { decideCreate, decideUpdate } from './decide.js';
import { requireReach } from './reach.js';
import { Tree } from './tree.js';

const OCCASION = { actor: 'default', nowMs: 0, uid: 'u' };

function teamWith(allow: string[]): Tree {
  const tree = new Tree();
  for (const event of decideCreate(tree, { name: 'team', allow }, OCCASION)) tree.apply(event);
  return tree;
}

t.test('an entry is held only if it opens no more', async (t) => {
  for (const [held, within, beyond] of [
    [
      'internet',
      ['Internet', 'a.test:80', '*.test'],
      ['pypi', 'rollbox', '10.0.0.1', '192.0.2.1', '0.0.0.0/0'],
    ],
    ['pypi', ['pypi'], ['npm', 'pypi:443', 'internet']],
    [
      '*.a.test:80-90',
      ['b.a.test:80', '*.b.a.test:85-90'],
      ['a.test:80', 'ba.test:80', 'b.a.test', '*.test:80'],
    ],
    ['a.test', ['A.test.:443'], ['*.a.test', 'b.a.test']],
    ['10.0.0.0/8', ['10.1.2.3/8:80'], ['10.0.0.5', '10.0.0.0/7', '11.0.0.0/8']],
    ['[2001:db8::7]:80', ['[2001:db8:0::7]:80'], ['2001:db8::7', '[2001:db8::8]:80']],
  ] as const) {
    const team = teamWith([held]).account('team');
    t.doesNotThrow(() => requireReach(team, within), held);
    for (const entry of beyond) t.throws(() => requireReach(team, [entry]), { code: 'denied' }, entry);
  }
});

t.test('a project hands on no more than it has, and loses what the one above it loses', async (t) => {
  const tree = teamWith(['pypi', 'npm']);
  const inside = { ...OCCASION, actor: 'team' };
  t.throws(() => decideCreate(tree, { name: 'a', allow: ['internet'] }, inside), { code: 'denied' });
  for (const event of decideCreate(tree, { name: 'a', allow: ['pypi'] }, inside)) tree.apply(event);
  t.throws(() => decideCreate(tree, { name: 'a', allow: [] }, inside), { code: 'already-exists' });
  const [child] = tree.account('team').children;
  t.throws(() => requireReach(child, ['npm']), { code: 'denied' });
  t.throws(() => decideUpdate(tree, { id: child.id, allow: ['internet'] }, inside), { code: 'denied' });

  for (const event of decideUpdate(tree, { id: child.id, lift: ['allow'] }, inside)) tree.apply(event);
  t.doesNotThrow(() => requireReach(child, ['npm']));
  for (const event of decideUpdate(tree, { id: 'team', allow: [] }, OCCASION)) tree.apply(event);
  t.throws(() => requireReach(child, ['npm']), { code: 'denied', message: /"team".*no network/ });
});
