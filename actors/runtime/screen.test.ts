import t from 'tap';
import { action, type ScreenAction } from '../protocol/actions.js';
import { check } from '../protocol/check.js';
import { chordNamed, chordTyping } from '../protocol/keys.js';
import { LIMITS } from '../protocol/limits.js';
import { decideStep } from '../sandbox/decide-step.js';
import { created, given, ready } from '../testing/given.js';
import { Redactor } from './redactor.js';
import { maskSerial, screenWorkOf } from './screen.js';

const workFor = (fields: object): unknown => screenWorkOf(check(action, fields, 'step') as ScreenAction);

t.test('every printable character has its own keys', async (t) => {
  const chords = Array.from({ length: 95 }, (_, index) => chordTyping(String.fromCharCode(32 + index)));
  t.notOk(chords.includes(null));
  t.equal(new Set(chords.map(String)).size, 95);
  t.has(workFor({ kind: 'keyboard', text: 'a?\n' }), { chords: [['a'], ['shift', 'slash'], ['ret']] });
});

t.test('keys go by the names of X11 and of browsers', async (t) => {
  const named = {
    Return: ['ret'],
    Page_Down: ['pgdn'],
    ArrowUp: ['up'],
    A: ['shift', 'a'],
    '+': ['shift', 'equal'],
    'Ctrl+C': ['ctrl', 'c'],
    'Control+Alt+Delete': ['ctrl', 'alt', 'delete'],
    'ctrl++': ['ctrl', 'shift', 'equal'],
    'super+F12': ['meta_l', 'f12'],
  };
  for (const [name, codes] of Object.entries(named)) t.same(chordNamed(name), codes, name);
  for (const name of ['', 'ctrl+', 'F13', 'constructor', 'ctrl+é']) t.equal(chordNamed(name), null, name);
});

t.test('a step that makes no sense is refused with the cause', async (t) => {
  const refused: [object, RegExp][] = [
    [{ kind: 'keyboard', text: 'café' }, /"é", which no key/],
    [{ kind: 'keyboard', keys: ['Entre'] }, /"Entre" is no key/],
    [{ kind: 'keyboard' }, /either "text" or "keys"/],
    [{ kind: 'mouse', gesture: 'drag', x: 1, y: 1, toX: 2 }, /needs both/],
    [{ kind: 'mouse', gesture: 'scroll', x: 1, y: 1 }, /for a scroll/],
    [{ kind: 'mouse', gesture: 'click', x: -1, y: 1 }, /"x"/],
    [{ kind: 'serial', write: Buffer.from('a'), until: 'b' }, /either writes or reads/],
    [{ kind: 'serial', timeoutMs: 5 }, /needs "until"/],
  ];
  for (const [fields, message] of refused) t.throws(() => workFor(fields), { code: 'invalid', message });
});

t.test('a container refuses a screen step, so it takes no position', async (t) => {
  const request = { name: 'run7/task42', id: 'box1', position: 1, action: { kind: 'screenshot' } } as const;
  t.throws(() => decideStep(given(created(), ready), request, LIMITS.journalBytes), {
    code: 'unsupported',
    message: /backend: 'vm'/,
  });
});

t.test('no way of reading the serial port shows a secret', async (t) => {
  const read = (text: string, changes: object = {}): string => {
    const window = { log: Buffer.from(text), logOffset: 0, start: 0, end: text.length, foundAt: null };
    const piece = maskSerial({ kind: 'serial', ...window, ...changes }, new Redactor(['hunter22']));
    return Buffer.from(piece.data).toString();
  };
  t.equal(read('a hunter22 b'), 'a ******** b');
  t.equal(read('a hunter22 b', { start: 4 }), '****** b', 'from its middle');
  t.equal(read('a hunter22 b', { end: 6, foundAt: 5 }), 'a ****', 'up to its middle');
  t.equal(read('ter22 b', { logOffset: 9 }), '***** b', 'after the log has dropped its start');
  t.equal(read('a hunte'), 'a ', 'before its end has come');
  t.equal(read('a hunte', { foundAt: 6 }), 'a ****e', 'by waiting for one of its letters');
});
