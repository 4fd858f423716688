/* eslint-disable no-control-regex */
import fc from 'fast-check';
import t from 'tap';
import { accepted, created, exec, ready } from '../../../actors/testing/given.js';
import { commandEnd, timelineOf } from '../testing/histories.js';
import { Screen, widthOf } from './screen.js';
import { TimelineView } from './timeline-view.js';

const COLOUR = /\x1b\[[\d;]+m/g;
const FORBIDDEN = /[\0-\x09\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069]/;

async function drawn(history, { isTTY = true, env = {}, full = false } = {}): Promise<string> {
  let text = '';
  const write = (more: string, done: () => void) => {
    text += more;
    done();
  };
  const timeline = timelineOf(history);
  const view = new TimelineView(new Screen({ isTTY, columns: 60, write }, env), null, timeline, full);
  await view.showHeader();
  for (const row of timeline.rows) await view.showRow(row);
  await view.showVerdict([]);
  return text;
}

const writing = (text: string, more = {}) => [
  created(),
  ready,
  accepted(1),
  commandEnd(1, { stdout: Buffer.from(text), ...more }),
];

/** The rows between the step's line and the verdict, without their margin. */
async function outputOf(text: string, options = {}, more = {}): Promise<string[]> {
  const lines = (await drawn(writing(text, more), { env: { NO_COLOR: '1' }, ...options })).split('\n');
  return lines.slice(6, lines.lastIndexOf('', -2)).map((line) => line.slice(11));
}

const PIECES = [
  '\x1b[2J',
  '\x1b]0;',
  '\x07',
  '\x1b[31m',
  '\x1b[8m',
  '\x1b',
  '\x9b',
  '\r',
  '\n',
  '\b',
  '\t',
  '\0',
];
const MARKS = ['\u202e', '\u2066', '\u2028', '\u200b', '\u0301', '日', '😀', ' ', 'x'.repeat(49), 'reward 1'];
const hostile = fc
  .array(fc.constantFrom(...PIECES, ...MARKS), { maxLength: 40 })
  .map((pieces) => pieces.join(''));

t.test('no text of anybody else drives the terminal, or overflows a row', async (t) => {
  const holds = fc.asyncProperty(hostile, fc.boolean(), async (text, full) => {
    const history = [
      created({ name: text, caller: text, labels: { [text]: text } }),
      ready,
      accepted(1, exec(text, { stdin: Buffer.from(text) })),
      commandEnd(1, { stdout: Buffer.from(text), stderr: Buffer.from(text) }),
      { type: 'annotated', values: { [text]: text } },
    ];
    const plain = (await drawn(history, { full })).replace(COLOUR, '');
    return !FORBIDDEN.test(plain) && plain.split('\n').every((line) => widthOf([{ text: line }]) <= 60);
  });
  await t.resolves(fc.assert(holds, { seed: 1, numRuns: 300 }));
});

t.test('every row of output is behind a bar', async (t) => {
  const holds = fc.asyncProperty(hostile, async (text) =>
    (await outputOf(text, { full: true })).every((row) => row.startsWith('│')),
  );
  await t.resolves(fc.assert(holds, { seed: 1 }));
  t.strictSame(await outputOf('a\tb\r\n50%\r100%\n\x1b[2J'), [
    '│ a       b',
    '│ 50%',
    '│ 100%',
    '│ \\x1b[2J',
  ]);
});

t.test('text colours are kept, on a terminal that wants them', async (t) => {
  const history = writing('\x1b[01;31;44;8m\x1b[Kred\nstill\x1b[m \x1b[48;5;31mplain \x1b[38;5;208morange');
  const text = await drawn(history);
  for (const kept of ['\x1b[1;31mred\x1b[0m', '\x1b[1;31mstill\x1b[0m plain \x1b[38;5;208morange'])
    t.match(text, kept);
  t.notMatch(await drawn(history, { isTTY: false }), '\x1b');
  t.notMatch(await drawn(history, { env: { NO_COLOR: '1' } }), '\x1b');
});

t.test('what is left out is said', async (t) => {
  const numbers = Array.from({ length: 100 }, (_, at) => `${at + 1}\n`).join('');
  const rows = (...some: number[]) => some.map((number) => `│ ${number}`);
  t.strictSame(await outputOf(numbers), [
    ...rows(1, 2, 3, 4),
    '⋮ shortened from 100 lines, 292 B',
    ...rows(95, 96, 97, 98, 99, 100),
  ]);
  t.equal((await outputOf(numbers, { full: true })).length, 100);
  t.strictSame(await outputOf('1\n9\n', { full: true }, { truncated: true, stdoutSizeBytes: 18 }), [
    '│ 1',
    '⋮ 14 B dropped by the output limit',
    '│ 9',
  ]);
  t.strictSame(await outputOf('a\0b'), ['⋮ 3 B of binary data']);
});
