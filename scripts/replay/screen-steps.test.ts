// A full VM's rollout, made up, through an export and every view of it.
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import { accepted, created, ready } from '../../actors/testing/given.js';
import { ExportWriter } from '../../journal/archive/export-writer.js';
import { compare } from './compare.js';
import { jsonLine } from './export/json-lines.js';
import { withoutSecrets } from './export/masking.js';
import { fileSource } from './file-source.js';
import { jsonPieces } from './json.js';
import { readerOf } from './payload-bytes.js';
import { DiffView, MARKS } from './terminal/diff-view.js';
import { Screen } from './terminal/screen.js';
import { TimelineView } from './terminal/timeline-view.js';
import { trajectoryOf } from './testing/histories.js';
import { Timeline } from './timeline.js';

const PICTURE = Buffer.from('\x89PNG\r\n\x1a\n\0pixels', 'latin1');
const step = (number: number, action: object, data?: Uint8Array) => [
  accepted(number, action),
  { type: 'step-finished', number, result: data ? { kind: 'data', data } : { kind: 'none' } },
];
const history = (name: string, typed: string) => [
  created({ name, id: name }),
  { ...ready, accelerator: 'emulation' },
  ...step(1, { kind: 'screenshot' }, PICTURE),
  ...step(2, { kind: 'keyboard', keys: ['ctrl+c', 'Enter'] }),
  ...step(3, { kind: 'mouse', gesture: 'drag', x: 1, y: 2, toX: 3, toY: 4 }),
  ...step(4, { kind: 'serial', write: Buffer.from(`${typed}\n`) }),
  ...step(
    5,
    { kind: 'serial', until: '$' },
    encode({ offset: 0, data: Buffer.from('panic\x9b2J'), found: false }),
  ),
  accepted(6, { kind: 'keyboard', text: 'help' }),
  { type: 'ended', reason: 'crashed', error: errorData('crashed', 'Its kernel panicked.') },
];

const path = join(t.testdir(), 'vm.sqlite');
const writer = new ExportWriter(path);
for (const [name, typed] of Object.entries({ a: 'halt', b: 'sync' }))
  await writer.add(trajectoryOf(history(name, typed)), () => t.fail('there is no blob'));
await writer.finish();
const source = await fileSource(path);
t.teardown(() => source.close());
const [a, b] = await Promise.all(['a', 'b'].map(async (name) => new Timeline(await source.trajectory(name))));

async function drawn(draw: (screen: Screen) => Promise<void>): Promise<string> {
  let shown = '';
  const write = (piece, _, done) => {
    shown += piece;
    done();
  };
  await draw(new Screen(new Writable({ write }), {}));
  return shown;
}

t.test('replay', async (t) => {
  const shown = await drawn(async (screen) => {
    const view = new TimelineView(screen, source, a, true);
    await view.showHeader();
    for (const row of a.rows) await view.showRow(row);
    await view.showVerdict([]);
  });
  for (const part of [
    ...[' (emulation) · ', '⋮ a picture of 15 B', 'keyboard ctrl+c Enter', 'mouse drag at 1,2 toX=3 toY=4'],
    ...['serial write "halt\\n"', '│ panic\\x9b2J\n', '! The awaited text did not come.', 'keyboard "help"'],
    ...[
      '● crashed  Its kernel panicked.',
      'The sandbox ended in the error "crashed"',
      'No fault of the platform',
    ],
  ])
    t.match(shown, part);
  t.notMatch(shown, 'pixels');
});

t.test('diff', async (t) => {
  const alignment = await compare(source, a, b);
  t.strictSame(
    alignment.pairs.map(({ difference }) => difference),
    [null, null, null, 'action', null, null],
  );
  const sides = [a, b].map((timeline, at) => ({
    mark: MARKS[at],
    timeline,
    read: readerOf(source, timeline.sandbox),
  }));
  t.match(
    await drawn((screen) => new DiffView(screen, sides, false).show(alignment)),
    /"halt\\n".*\n.*"sync\\n"/,
  );
});

t.test('search', async (t) => {
  const found = async (query) =>
    (await source.search(query)).rows.filter(({ name }) => name === 'a').map(({ step }) => step);
  const expected = { 'ctrl+c': [2], 'drag at 1,2': [3], halt: [4], 'panic\x9b': [5], offset: [], pixels: [] };
  for (const [text, steps] of Object.entries(expected)) t.strictSame(await found({ text }), steps, text);
  t.strictSame(await found({ blame: 'workload' }), [6]);
});

t.test('JSON', async (t) => {
  const line = await text(jsonLine(withoutSecrets(source, await source.trajectory('a'), {}, [])));
  t.notMatch(line, '\x9b', 'a terminal would obey it');
  const { steps, ...rest } = JSON.parse(line);
  t.has(rest, { accelerator: 'emulation', blame: 'workload', errorCode: 'crashed', calls: [] });
  t.strictSame(
    [steps[0].value, steps[3].action.write, steps[4].value, steps[5].error.code],
    [
      { base64: PICTURE.toString('base64') },
      'halt\n',
      { offset: 0, data: 'panic\x9b2J', found: false },
      'crashed',
    ],
  );
  const long = { list: [`a${'😀'.repeat(2 ** 19)}"`, null, {}, []] };
  t.ok(
    JSON.stringify(JSON.parse([...jsonPieces(long)].join(''))) === JSON.stringify(long),
    'cut inside a character',
  );
});
