import { open, readFile, stat, writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { launchScenario } from '../../../sim/scale/launch.js';
import { pageOf } from '../../../sim/scale/page.js';
import { SCALE_UNIT, checkScenario, resized, type Scenario } from '../../../sim/scale/scenario.js';
import { footnoteOf, number, tablesOf } from '../../../sim/scale/tables.js';
import { EXIT } from '../exit-codes.js';
import { print, printJson, say, table } from '../print.js';
import { readRecords } from '../run/json-records.js';
import type { SimOptions } from '../sim.js';

const FILE_BYTES_MAX = 1024 * 1024;
const PROGRESS_EVERY_MS = 10_000;

async function loadScenario(source: string): Promise<Scenario> {
  if (source === 'scale-unit') return SCALE_UNIT;
  const file = await stat(source).catch(() => null);
  if (!file || file.isDirectory()) {
    throw failure(
      'invalid',
      `There is no scenario "${source}". Give scale-unit, or the path of a JSON file.`,
    );
  }
  if (file.size > FILE_BYTES_MAX)
    throw failure('invalid', `${source} is over 1 MiB, too large for a scenario.`);
  const bytes = await readFile(source);
  const encoding =
    bytes[0] === 0xff || bytes[1] === 0
      ? 'utf-16le'
      : bytes[0] === 0xfe || bytes[0] === 0
        ? 'utf-16be'
        : 'utf-8';
  // As an array, the object may be broken over lines in any way.
  const { records, problems } = readRecords(Buffer.from(`[${new TextDecoder(encoding).decode(bytes)}]`));
  const [only, second] = records;
  if (only && !second && problems.length === 0) return checkScenario(only.value, source);
  const problem = problems[0]?.message ?? 'it must hold one JSON object, such as {"cluster": {"nodes": 8}}';
  throw failure('invalid', `Invalid scenario in ${source}: ${problem}.`);
}

/** Finds out now, and not after minutes of simulation, that the page cannot be written. */
async function checkWritable(path: string, source: string): Promise<void> {
  if (resolve(path) === resolve(source))
    throw failure('invalid', '--html names the scenario. Give another file.');
  try {
    await (await open(path, 'a')).close();
  } catch (error) {
    throw failure('invalid', `Cannot write the page: ${messageOf(error)}. Give another --html.`);
  }
}

export async function scale(source: string, { seed = 1, nodes, html, json }: SimOptions): Promise<void> {
  let scenario = await loadScenario(source);
  if (nodes !== undefined)
    scenario = checkScenario(resized(scenario, nodes), `${source} with --nodes ${nodes}`);
  if (html !== undefined) await checkWritable(html, source);

  let saidAtMs = performance.now();
  const result = await launchScenario(scenario, seed, (phase, { second, sandboxes }) => {
    if (performance.now() - saidAtMs < PROGRESS_EVERY_MS) return;
    saidAtMs = performance.now();
    say(`virtual second ${second}, ${phase}: ${number(sandboxes)} sandboxes`);
  });
  if (json) printJson(result);
  else
    print([...tablesOf(result).map(({ head, rows }) => table(head, rows)), footnoteOf(result)].join('\n\n'));
  if (html !== undefined) await writeFile(html, pageOf(result));
  if (result.violations.length > 0) process.exitCode = EXIT.failure;
}
