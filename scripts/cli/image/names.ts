// `rollbox image ls`, `inspect`, `tag` and `rm`.
import { failure, type RollboxError } from '../../../actors/protocol/errors.js';
import { withWorker } from '../connection.js';
import { print, printJson, safe, say, table } from '../print.js';
import { showDuration, showSize } from '../values.js';

interface Flags {
  readonly json?: boolean;
}

function noSuch(names: readonly string[]): RollboxError {
  const shown = names.map((name) => JSON.stringify(name)).join(' or ');
  return failure('not-found', `There is no image named ${shown}. "rollbox image ls" lists them.`);
}

export async function list({ all, json }: Flags & { all?: boolean }): Promise<void> {
  const images = await withWorker((client) => client.images.list({ all }));
  if (json) return printJson(images);
  if (images.length === 0) return say('There are no images. "rollbox image import" adds one.');
  // The id is whole, so that it can be used as it is.
  const rows = images.map(({ name, id, layers, sizeBytes, savedAtMs }) => [
    name === id ? '-' : name,
    layers.length,
    showSize(sizeBytes),
    `${showDuration(Date.now() - savedAtMs)} ago`,
    id,
  ]);
  print(table(['NAME', 'LAYERS', 'SIZE', 'SAVED', 'ID'], rows));
}

export async function inspect(name: string, { json }: Flags): Promise<void> {
  const image = await withWorker((client) => client.images.find(name));
  if (!image) throw noSuch([name]);
  if (json) return printJson(image);
  const facts = {
    Name: [image.name],
    Id: [image.id],
    Saved: [new Date(image.savedAtMs).toISOString()],
    Size: [showSize(image.sizeBytes)],
    User: [image.user],
    Workdir: [image.workdir],
    Env: Object.entries(image.env).map((pair) => pair.join('=')),
    Layers: image.layers,
  };
  for (const [title, values] of Object.entries(facts)) {
    print(title.padEnd(9) + (values.map(safe).join(`\n${' '.repeat(9)}`) || '-'));
  }
}

export async function tag(
  from: string,
  name: string,
  { layer, json }: Flags & { layer?: string[] },
): Promise<void> {
  const image = await withWorker((client) => client.images.define({ name, from, layers: layer }));
  if (json) printJson(image);
  else print(`${JSON.stringify(name)} is now ${image.id}.`);
}

export async function remove(given: string[], { json }: Flags): Promise<void> {
  const names = [...new Set(given)];
  const removed: string[] = [];
  await withWorker(async ({ images }) => {
    for (const name of names) if ((await images.remove(name)).removed) removed.push(name);
  });
  const missing = names.filter((name) => !removed.includes(name));
  if (json) printJson({ removed, missing });
  else for (const name of removed) print(`Removed ${JSON.stringify(name)}.`);
  if (missing.length > 0) throw noSuch(missing);
}
