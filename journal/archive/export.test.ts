import { readFileSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import Sqlite from 'better-sqlite3';
import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import { ExportReader } from './export-reader.js';
import { seal } from './seal.js';

/** Written by the first release that had exports. Never write it again: add a sample for each new format. */
const sample = gunzipSync(
  readFileSync(new URL('../../../journal/testing/export-format-1.sqlite.gz', import.meta.url)),
);
const folder = t.testdir();
let files = 0;

function fileOf(bytes: Uint8Array | string): string {
  const path = join(folder, `${++files}.sqlite`);
  writeFileSync(path, bytes);
  return path;
}

/** Anybody can seal a file. */
async function forged(sql: string, ...values: unknown[]): Promise<string> {
  const path = fileOf(sample.subarray(0, -32));
  const database = new Sqlite(path).unsafeMode();
  if (values.length > 0) database.prepare(sql).run(...values);
  else database.exec(sql);
  database.close();
  const file = await open(path, 'r+');
  await seal(file).finally(() => file.close());
  return path;
}

async function readAll(path: string) {
  const file = await ExportReader.open(path);
  try {
    const { sandbox, events } = file.trajectory('cheat', { callsExcept: [] });
    const { stdout } = events.find((event) => event.result?.stdout?.blob).result;
    return {
      rollouts: file.rollouts({}).rows,
      jobs: file.jobs({}).rows,
      found: file.search({ text: 'tests/' }).rows,
      first: file.trajectory('cheat', { attempt: 1 }).sandbox,
      output: Buffer.concat([...file.chunks('cheat', sandbox.id, stdout)]).toString(),
    };
  } finally {
    file.close();
  }
}

t.test('format 1 is read', async (t) => {
  const read = await readAll(fileOf(sample));
  t.match(read, {
    rollouts: [
      { reward: 1, sandbox: { name: 'cheat', attempt: 2, annotations: { reward: 1 } } },
      { blame: 'platform', sandbox: { name: 'unlucky', status: 'lost' } },
    ],
    jobs: [{ value: 'run7', rollouts: 2, rewardMean: 1 }],
    found: [
      { step: 2, kind: 'write' },
      { step: 3, excerpt: { before: 'cat /task/' } },
    ],
    first: { attempt: 1, status: 'restarted' },
  });
  t.equal(read.output, 'y\n'.repeat(40_000));
});

t.test('a foreign, newer or damaged file is refused, and says which it is', async (t) => {
  const flipped = Buffer.from(sample);
  flipped[sample.indexOf('y\ny\n')] ^= 1;
  const refusals = [
    [join(folder, 'missing'), /Cannot read the export: ENOENT/],
    [folder, /is not a regular file/],
    [fileOf(''), /is not a Rollbox export/],
    [fileOf('{"format":1}\n'), /is JSON, and not an SQLite export/],
    [await forged('PRAGMA application_id = 0'), /is not a Rollbox export/],
    [await forged('PRAGMA user_version = 2'), /has format 2.*Upgrade Rollbox/],
    [fileOf(sample.subarray(0, 8192)), /is damaged: it was cut short or changed/],
    [fileOf(flipped), /is damaged: it was cut short or changed/],
  ];
  for (const [path, message] of refusals)
    await t.rejects(readAll(path), { message, blame: 'caller' }, `${message}`);
});

t.test('a sealed file is still not trusted', async (t) => {
  const endless =
    'WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id, id AS text FROM n';
  const event = (fields) => ['UPDATE events SET event = ? WHERE number = 2', encode({ atMs: 1, ...fields })];
  const refusals = [
    [[`DROP TABLE texts; CREATE VIEW texts AS ${endless}`], /its tables are not those/],
    [['ALTER TABLE trigrams_data ADD COLUMN more AS (length(block))'], /its tables are not those/],
    [["UPDATE trigrams_data SET block = x'ffffffffffff' WHERE id = 10"], /is damaged/],
    [["UPDATE summaries SET summary = x'dc'"], /a record cannot be decoded/],
    [
      ['UPDATE summaries SET summary = ?', encode({ sandbox: { name: 7 } })],
      /summary has a bad "sandbox.name"/,
    ],
    [["UPDATE steps SET title = x'00'"], /match has a bad "title"/],
    [
      event({ type: 'step-finished', number: 1, result: { kind: 'command' } }),
      /event has a bad "result.outcome"/,
    ],
    [event({ type: 'ready', atMs: 1e99 }), /event has a bad "atMs"/],
    [
      ["INSERT INTO chunks SELECT rollout, '/calls', 0, ? FROM summaries", encode({})],
      /call has a bad "key"/,
    ],
    [['DELETE FROM chunks'], /has no blob/],
  ];
  for (const [change, message] of refusals) {
    await t.rejects(readAll(await forged(...change)), { message, blame: 'caller' }, change[0]);
  }
  await t.resolves(readAll(await forged(...event({ type: 'of-a-later-release' }))));
});
