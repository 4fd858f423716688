// `rollbox export`.
import { createWriteStream, statSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { failure, hasCode, messageOf } from '../../../actors/protocol/errors.js';
import type { Labels } from '../../../actors/protocol/fields.js';
import type { Trajectory } from '../../../actors/protocol/rollouts.js';
import { homeFolder, readNodeFile } from '../../../sdk/home.js';
import { counted, say } from '../../cli/print.js';
import { showSize } from '../../cli/values.js';
import { allRows, withSource, type SourceFlags } from '../open-source.js';
import type { Source } from '../source.js';
import { jsonLine } from './json-lines.js';
import { withoutSecrets, type Exported } from './masking.js';
import { writeWhole } from './whole-file.js';

/** Trajectories that are being read, and so held in memory, at once. */
const READ_AHEAD = 4;
const PROGRESS_EVERY_MS = 3000;

interface Options extends SourceFlags {
  readonly label?: Labels;
  readonly all?: boolean;
  readonly out?: string;
  readonly format?: 'jsonl' | 'sqlite';
  readonly force?: boolean;
}

async function* namesWith(source: Source, labels: Labels | undefined): AsyncGenerator<string> {
  // A name that is restarted meanwhile comes again, at the end of the list.
  const seen = new Set<string>();
  for await (const { sandbox } of allRows((after) => source.rollouts({ labels, after }))) {
    if (!seen.has(sandbox.name)) yield sandbox.name;
    seen.add(sandbox.name);
  }
}

/** The latest attempt of each name. One that was listed, and not asked for by name, may have gone since. */
async function* latestAttempts(source: Source, names: string[], labels?: Labels): AsyncGenerator<Trajectory> {
  const reading: Promise<Trajectory[]>[] = [];
  async function read(name: string): Promise<Trajectory[]> {
    try {
      return [await source.trajectory(name, { callsExcept: [] })];
    } catch (error) {
      if (names.length > 0 || !hasCode(error, 'not-found')) throw error;
      say(`${JSON.stringify(name)} was deleted meanwhile, and is left out.`);
      return [];
    }
  }
  for await (const name of names.length > 0 ? new Set(names) : namesWith(source, labels)) {
    const next = read(name);
    next.catch(() => {}); // It is thrown in its turn.
    if (reading.push(next) === READ_AHEAD) yield* await reading.shift()!;
  }
  for (const next of reading) yield* await next;
}

async function writeSqlite(path: string, attempts: AsyncIterable<Exported>): Promise<void> {
  const writer = new (await import('../../../journal/archive/export-writer.js')).ExportWriter(path);
  try {
    for await (const { trajectory, bytes } of attempts) await writer.add(trajectory, bytes);
    await writer.finish();
  } catch (error) {
    if (!/^SQLITE_(FULL|IOERR)/.test((error as { code?: string }).code ?? '')) throw error;
    throw failure(
      'internal',
      `The export could not be written: ${messageOf(error)}. Check the disk's free space.`,
    );
  } finally {
    writer.close();
  }
}

async function* lines(attempts: AsyncIterable<Exported>): AsyncGenerator<string> {
  for await (const attempt of attempts) yield* jsonLine(attempt);
}

async function printLines(attempts: AsyncIterable<Exported>): Promise<void> {
  await pipeline(lines(attempts), process.stdout, { end: false }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
  });
}

export async function exportCommand(names: string[], options: Options): Promise<void> {
  const { label, all, out, force = false } = options;
  if ([names.length > 0, label, all].filter(Boolean).length !== 1) {
    throw failure('invalid', 'Give either names, --label or --all, as in "rollbox export --label job=run7".');
  }
  const sqlite = options.format ? options.format === 'sqlite' : /\.(sqlite3?|db)$/i.test(out ?? '');
  const toStdout = out === undefined || out === '-';
  if (sqlite && toStdout) throw failure('invalid', 'An SQLite export needs a file. Give --out FILE.sqlite.');
  const tokens = [
    process.env.ROLLBOX_TOKEN,
    options.from == null && !process.env.ROLLBOX_URL ? readNodeFile(homeFolder())?.token : null,
  ];
  let count = 0;

  async function* attempts(source: Source): AsyncGenerator<Exported> {
    let saidAtMs = performance.now();
    for await (const latest of latestAttempts(source, names, label)) {
      const { name } = latest.sandbox;
      for (let attempt = 1; sqlite && attempt < latest.sandbox.attempt; attempt++) {
        yield withoutSecrets(
          source,
          await source.trajectory(name, { attempt, callsExcept: [] }),
          process.env,
          tokens,
        );
      }
      yield withoutSecrets(source, latest, process.env, tokens);
      count++;
      if (toStdout || performance.now() - saidAtMs < PROGRESS_EVERY_MS) continue;
      saidAtMs = performance.now();
      say(`${counted(count, 'rollout')} so far.`);
    }
    if (count === 0)
      throw failure('not-found', 'No rollout matches, so nothing is exported. "rollbox ls" lists them.');
  }

  await withSource(options, async (source) => {
    if (toStdout) return printLines(attempts(source));
    await writeWhole(out, force, (draft) =>
      sqlite
        ? writeSqlite(draft, attempts(source))
        : pipeline(lines(attempts(source)), createWriteStream(draft)),
    );
    say(`Exported ${counted(count, 'rollout')} to ${out} (${showSize(statSync(out).size)}).`);
  });
}
