// Reads callers' Dockerfiles in a thread with bounds, as a wildcard in one can take any time to match.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { Line } from '../../actors/cluster/fair-queue.js';
import { Turns } from '../../actors/cluster/turns.js';
import type { Recipes, RecipeSource } from '../../actors/ports/recipes.js';
import { errorFrom, failure, type ErrorData } from '../../actors/protocol/errors.js';

const READ_TIMEOUT_MS = 60_000;
const HEAP_MB = 512;
/** Builds come in runs, and a thread takes far longer to start than to read. */
const IDLE_MS = 30_000;

export type RecipeAnswer = { readonly recipe: Uint8Array } | { readonly error: ErrorData };

export class RecipeReader implements Recipes {
  readonly #turns = new Turns(1);
  #worker: Worker | null = null;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(private readonly timeoutMs = READ_TIMEOUT_MS) {}

  async read(source: RecipeSource, line: Line = []): Promise<Uint8Array> {
    const answer = await this.#turns.run(line, () => this.#ask(source));
    if ('error' in answer) throw errorFrom(answer.error);
    return answer.recipe;
  }

  async #ask(source: RecipeSource): Promise<RecipeAnswer> {
    clearTimeout(this.#idleTimer);
    const worker = (this.#worker ??= new Worker(new URL('./recipes-thread.js', import.meta.url), {
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MB },
    }));
    const signal = AbortSignal.timeout(this.timeoutMs);
    try {
      worker.postMessage(source);
      const [answer] = (await once(worker, 'message', { signal })) as [RecipeAnswer];
      worker.unref();
      this.#idleTimer = setTimeout(() => this.#end(), IDLE_MS).unref();
      return answer;
    } catch (error) {
      this.#end();
      if (!signal.aborted && (error as NodeJS.ErrnoException).code !== 'ERR_WORKER_OUT_OF_MEMORY')
        throw error;
      const bound = signal.aborted ? `${this.timeoutMs / 1000} s` : `${HEAP_MB} MiB`;
      throw failure('invalid', `Reading the build's steps takes over ${bound}. Simplify its variables.`);
    }
  }

  #end(): void {
    // What a thread that was given up still throws concerns nobody.
    void this.#worker?.on('error', () => {}).terminate();
    this.#worker = null;
  }
}
