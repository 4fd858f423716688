import type { Line } from '../cluster/fair-queue.js';
import type { Request } from '../protocol/operations.js';

export type RecipeSource = Pick<Request<'image-recipe'>, 'dockerfile' | 'steps' | 'from' | 'base'>;

/** The one interpreter of Dockerfiles and lists of steps, for clients in other languages. */
export interface Recipes {
  /** `{ from, place, notes, steps }`, encoded, and equal for equal sources. Without a `base` it has no steps. */
  read(source: RecipeSource, line: Line): Promise<Uint8Array>;
}
