// What nothing needs, as a pure function of what a collection has read.
import type { Items } from '../ports/images.js';
import { isChosenName, type ImageInfo } from '../protocol/images.js';

export type NamedImage = Pick<ImageInfo, 'name' | 'id' | 'layers'>;

export interface Survey {
  readonly held: Items;
  readonly records: readonly NamedImage[];
  /** What the journals name. */
  readonly needs: { readonly layers: ReadonlySet<string>; readonly ids: ReadonlySet<string> };
}

/** Content and cache records of images that no chosen name, trajectory or hold stands for. */
export function needlessRecords({ held, records, needs }: Survey): NamedImage[] {
  const heldNames = new Set(held.names);
  const wanted = (record: NamedImage): boolean => isChosenName(record.name) || heldNames.has(record.name);
  const ids = new Set([...needs.ids, ...records.filter(wanted).map(({ id }) => id)]);
  return records.filter((record) => !wanted(record) && !ids.has(record.id));
}

/** The layers that the journals or a record name, once the records in `gone` are gone. */
export function namedLayers({ records, needs }: Survey, gone: ReadonlySet<string>): Set<string> {
  const named = new Set(needs.layers);
  for (const { name, layers } of records) if (!gone.has(name)) for (const layer of layers) named.add(layer);
  return named;
}

export function needlessLayers(
  survey: Survey,
  gone: ReadonlySet<string>,
  among: readonly string[],
): string[] {
  const named = namedLayers(survey, gone);
  const held = new Set(survey.held.layers);
  return among.filter((layer) => !named.has(layer) && !held.has(layer));
}
