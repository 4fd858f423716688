// Removes the layers and records that nothing needs. docs/store.md says why this order of steps is safe.
import pLimit from 'p-limit';
import type { Items } from '../ports/images.js';
import { failure } from '../protocol/errors.js';
import { isChosenName, type CollectionReport } from '../protocol/images.js';
import type { Context } from '../runtime/context.js';
import {
  namedLayers,
  needlessLayers,
  needlessRecords,
  type NamedImage,
  type Survey,
} from './collect-garbage.js';
import { JournalNeeds } from './collect-journals.js';

const TAKES_AT_ONCE = 4;
const STRANGERS_SHOWN = 20;

export interface CollectOptions {
  readonly dryRun: boolean;
  /** Other clusters that no longer use the store. */
  readonly forget: readonly string[];
  /** Once it has resolved, reads of the journal see all that was stored before the call. */
  readonly ruleOutStaleReads: () => Promise<void>;
}

async function allRecords({ images }: Context): Promise<NamedImage[]> {
  const records: NamedImage[] = [];
  let after: string | null = null;
  do {
    const page = await images.list(after);
    if (page.problems.length > 0)
      throw failure('layer-unreadable', `Nothing was collected. ${page.problems[0]}`);
    for (const { name, id, layers } of page.images) records.push({ name, id, layers });
    after = page.next;
  } while (after !== null);
  return records;
}

async function refuseStrangers({ images }: Context, excused: readonly string[]): Promise<void> {
  const strangers = (await images.sweeper.strangers()).filter(({ cluster }) => !excused.includes(cluster));
  if (strangers.length === 0) return;
  const lines = strangers.slice(0, STRANGERS_SHOWN).map((user) => `  ${user.cluster}  ${user.description}`);
  if (strangers.length > STRANGERS_SHOWN) lines.push(`  and ${strangers.length - STRANGERS_SHOWN} more`);
  throw failure(
    'denied',
    'Nothing was collected: other clusters or homes use this layer store, and their journals cannot be read from here.\n' +
      `${lines.join('\n')}\nFor each that is gone for good, pass its id to "rollbox image gc --forget".`,
    { details: { clusters: strangers.slice(0, STRANGERS_SHOWN).map(({ cluster }) => cluster) } },
  );
}

/** Holds are read first: whoever has released one by then has named what it held, where the later reads find it. */
async function takeSurvey(
  context: Context,
  needs: JournalNeeds,
  excused: readonly string[],
): Promise<Survey> {
  const held = await context.images.sweeper.held();
  await refuseStrangers(context, excused);
  const records = await allRecords(context);
  await needs.catchUp();
  return { held, records, needs };
}

/** Gives what it took, and the survey that allowed it. */
async function sweep(context: Context, needs: JournalNeeds, suspects: Items): Promise<[Items, Survey]> {
  const { sweeper } = context.images;
  const run = context.random.id();
  const take = async (kind: keyof Items, items: readonly string[]): Promise<string[]> => {
    const taken = await pLimit(TAKES_AT_ONCE).map(items, (item) => sweeper.take(run, kind, item));
    if (taken.includes(false)) context.reached('take-refused');
    return items.filter((_, at) => taken[at]);
  };
  try {
    await sweeper.condemn(run, suspects);
    const survey = await takeSurvey(context, needs, []);
    const needless = new Set(needlessRecords(survey).map(({ name }) => name));
    const names = await take(
      'names',
      suspects.names.filter((name) => needless.has(name)),
    );
    // A record that was not taken keeps its layers, so that no name is ever left without them.
    const unwanted = needlessLayers(survey, new Set(names), suspects.layers);
    if (unwanted.length < suspects.layers.length) context.reached('suspect-spared');
    const layers = await take('layers', unwanted);
    return [{ names, layers }, survey];
  } finally {
    await sweeper.dismiss(run);
  }
}

export async function collect(
  context: Context,
  { dryRun, forget, ruleOutStaleReads }: CollectOptions,
): Promise<CollectionReport> {
  const { sweeper } = context.images;
  if (!dryRun) for (const cluster of forget) await sweeper.forget(cluster);
  const stored = await sweeper.layers();
  const needs = new JournalNeeds(context, ruleOutStaleReads);
  let survey = await takeSurvey(context, needs, dryRun ? forget : []);
  const names = needlessRecords(survey).map(({ name }) => name);
  let garbage: Items = {
    names,
    layers: needlessLayers(
      survey,
      new Set(names),
      stored.map(({ digest }) => digest),
    ),
  };
  if (!dryRun && garbage.names.length + garbage.layers.length > 0) {
    [garbage, survey] = await sweep(context, needs, garbage);
  }

  const gone = new Set(garbage.layers);
  const kept = stored.filter(({ digest }) => !gone.has(digest));
  const bytesOf = (layers: typeof stored): number => layers.reduce((sum, layer) => sum + layer.sizeBytes, 0);
  const rooted = namedLayers(
    survey,
    new Set(survey.records.map(({ name }) => name).filter((name) => !isChosenName(name))),
  );
  const report = {
    dryRun,
    layers: gone.size,
    freedBytes: bytesOf(stored) - bytesOf(kept),
    records: garbage.names.length,
    leftovers: await sweeper.tidy(dryRun),
    keptLayers: kept.length,
    keptBytes: bytesOf(kept),
    heldLayers: kept.filter(({ digest }) => !rooted.has(digest)).length,
  };
  if (!dryRun) context.logger.info(report, 'collected layers');
  return report;
}
