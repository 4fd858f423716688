// A build's options, and the files of this machine that they name.
import { createReadStream, existsSync } from 'node:fs';
import { realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import { CACHE_PREFIX, imageName, registryCredentials } from '../../actors/protocol/images.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { sandboxOptions } from '../../actors/protocol/options.js';
import { Context } from './context.js';
import { IgnoreRules } from './ignore.js';
import { BUILD_LIMITS } from './limits.js';
import { listRecipe } from './list-recipe.js';
import type { Recipe } from './recipe.js';
import { at, Refusal } from './refusal.js';
import type { BuildProgress } from '../client/image-builder.js';

const USUAL_NAMES = ['Dockerfile', 'Containerfile', 'dockerfile'];

const buildOptions = sandboxOptions.pick({ cpus: true, memoryMb: true, diskMb: true, network: true }).extend({
  name: imageName
    .refine((name) => !name.startsWith(CACHE_PREFIX), `must not begin with "${CACHE_PREFIX}"`)
    .nullish(),
  context: field.path.nullish(),
  dockerfile: z
    .union(
      [field.path, z.strictObject({ text: field.systemText(BUILD_LIMITS.textBytes) })],
      'must be a path, or { text } of at most 1 MiB',
    )
    .nullish(),
  args: field.env.nullish(),
  steps: z.array(z.looseObject({})).max(BUILD_LIMITS.steps).nullish(),
  from: field.name.nullish(),
  secrets: field.secrets.nullish(),
  credentials: registryCredentials.nullish(),
  cache: z.boolean().nullish(),
  toolkit: z.boolean().nullish(),
  timeoutMs: field.durationMs.nullish(),
  onProgress: z
    .custom<(progress: BuildProgress) => unknown>(
      (value) => typeof value === 'function',
      'must be a function',
    )
    .nullish(),
});
export type CheckedOptions = z.infer<typeof buildOptions>;

export function checkOptions(given: unknown): CheckedOptions {
  const options = check(buildOptions, given, 'options of images.build');
  const { steps, from, dockerfile, args, context } = options;
  const refuse = (problem: string): never => {
    throw failure('invalid', `Invalid options of images.build: ${problem}.`);
  };
  if (!steps && !dockerfile && !context) refuse('give "context", "dockerfile" or "steps"');
  if (steps && (dockerfile || args)) refuse('"dockerfile" and "args" do not go with "steps"');
  if (!steps && from) refuse('"from" goes with "steps", as a Dockerfile has its own FROM');
  return options;
}

/** UTF-8, or the UTF-16 with a byte order mark that PowerShell writes. */
export async function readText(stream: AsyncIterable<Buffer>): Promise<string> {
  async function* bounded(): AsyncGenerator<Buffer> {
    let sizeBytes = 0;
    for await (const chunk of stream) {
      if ((sizeBytes += chunk.length) > BUILD_LIMITS.textBytes) throw new Refusal('It is larger than 1 MiB.');
      yield chunk;
    }
  }
  const bytes = await buffer(bounded());
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)] ?? 'utf-8';
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes('\0')) return text;
  } catch {
    // The same refusal as for a NUL.
  }
  throw new Refusal('It is not UTF-8 text. Save it as that.');
}

const readTextFile = (path: string): Promise<string> => at(path, () => readText(createReadStream(path)));

async function openContext(folder: string, dockerfile: string | null): Promise<Context> {
  const candidates = [...(dockerfile ? [`${dockerfile}.dockerignore`] : []), join(folder, '.dockerignore')];
  const file = candidates.find(existsSync);
  const rules = new IgnoreRules(file ? await readTextFile(file) : '', file ?? '');
  return new Context(await realpath(folder), rules);
}

async function checkFolder(folder: string): Promise<void> {
  if (!existsSync(folder)) throw new Refusal('There is no such folder to use as the context.', 'not-found');
  if (!(await stat(folder)).isDirectory())
    throw new Refusal('The context must be a folder, and this is a file.');
}

function usualDockerfile(folder: string): string {
  const path = USUAL_NAMES.map((name) => join(folder, name)).find(existsSync);
  if (path) return path;
  throw failure('not-found', `There is no Dockerfile in ${folder}. Name one, or use another context.`);
}

export async function readInput(
  options: CheckedOptions,
): Promise<{ recipe: Recipe; context: Context | null }> {
  const { context: folder, steps } = options;
  if (folder) await at(folder, () => checkFolder(folder));
  const dockerfile = steps ? null : (options.dockerfile ?? usualDockerfile(folder ?? '.'));
  const path = typeof dockerfile === 'string' ? dockerfile : null;
  const context = folder ? await openContext(folder, path) : null;
  if (dockerfile === null)
    return { context, recipe: listRecipe(options.from ?? DEFAULTS.image, steps ?? []) };
  const text = typeof dockerfile === 'string' ? await readTextFile(dockerfile) : dockerfile.text;
  const { dockerfileRecipe } = await import('./dockerfile-recipe.js');
  return { context, recipe: dockerfileRecipe(text, path ?? 'Dockerfile', options.args ?? {}) };
}
