// The thread of a RecipeReader. It reads no file: all that a recipe needs is in the request.
import { parentPort } from 'node:worker_threads';
import type { RecipeSource } from '../../actors/ports/recipes.js';
import { encode } from '../../actors/protocol/codec.js';
import { failure, RollboxError } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { dockerfileRecipe } from '../../sdk/build/dockerfile-recipe.js';
import { BUILD_LIMITS } from '../../sdk/build/limits.js';
import { listRecipe } from '../../sdk/build/list-recipe.js';
import type { RecipeAnswer } from './recipes.js';

/** Every step holds all the variables that it runs with. */
const RECIPE_BYTES_MAX = 64 << 20;

function read({ dockerfile, steps: list, from: first, base }: RecipeSource): Uint8Array {
  if (list && list.length > BUILD_LIMITS.steps)
    throw failure('invalid', `Invalid steps: a build has at most ${BUILD_LIMITS.steps}.`);
  const recipe = dockerfile
    ? dockerfileRecipe(dockerfile.text, dockerfile.file, dockerfile.args ?? {})
    : listRecipe(first ?? DEFAULTS.image, list ?? []);
  const { from, place, notes } = recipe;
  const steps = base ? recipe.stepsOn({ env: base.env, user: base.user, workdir: base.workdir }) : [];
  let sizeBytes = 0;
  if (steps.some((step) => (sizeBytes += encode(step).length) > RECIPE_BYTES_MAX))
    throw failure('invalid', "The build's steps take over 64 MiB with their variables. Use fewer of either.");
  // A copy, or the encoder's whole buffer would go with it.
  return new Uint8Array(encode({ from, place, notes, steps }));
}

function answerTo(source: RecipeSource): RecipeAnswer {
  try {
    return { recipe: read(source) };
  } catch (error) {
    if (error instanceof RollboxError) return { error: error.toJSON() };
    throw error;
  }
}

parentPort?.on('message', (source: RecipeSource) => parentPort?.postMessage(answerTo(source)));
