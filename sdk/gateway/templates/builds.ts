// The builds that this node runs. Workers that ask it for the same build at once share one run.
import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { encode, sha256 } from '../../../actors/protocol/codec.js';
import { messageOf, RollboxError } from '../../../actors/protocol/errors.js';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { buildRecipe } from '../../build/build.js';
import type { CheckedOptions } from '../../build/input.js';
import type { Client } from '../../client/client.js';
import type { BuildProgress } from '../../client/image-builder.js';
import { findTemplate, publish, TRAITS_VARIABLE, type Traits } from './catalog.js';
import { LedgerWriter, type Order, type Reason } from './ledger.js';
import { startTemplate } from './start.js';
import { recipeOf, type BuildRequest, type UploadedCopy } from './steps.js';
import { cargoOf } from './uploads.js';

const RUNNING_MAX = 8;
export const BUILDS_MAX = 1000;
/** What clients name when a template says nothing of its base. */
const E2B_BASE = /^e2bdev\/base(:latest)?$/;

export interface Job {
  readonly client: Client;
  /** Differs between callers that must not share a run. */
  readonly caller: string;
  readonly template: string;
  readonly buildId: string;
  readonly order: Order;
  readonly request: BuildRequest;
  readonly network: CheckedOptions['network'];
}

interface Built {
  readonly image: string;
  readonly traits: Omit<Traits, 'buildId'>;
}

interface Run {
  readonly ledgers: Set<LedgerWriter>;
  readonly built: Promise<Built>;
  hasBegun: boolean;
}

async function baseOf(
  client: Client,
  { fromImage, fromTemplate }: BuildRequest,
): Promise<{ from: string; traits: Traits | null }> {
  const template = fromTemplate ? await findTemplate(client, fromTemplate) : null;
  if (template) {
    // Without its build's id, so that an equal rebuild of it keeps our cache.
    const bare = await client.images.define({
      from: template.image,
      settings: { env: { [TRAITS_VARIABLE]: '' } },
    });
    return { from: bare.id, traits: template };
  }
  const from = fromImage ?? fromTemplate ?? '';
  return {
    from: E2B_BASE.test(from) && !(await client.images.find(from)) ? DEFAULTS.image : from,
    traits: null,
  };
}

function report(ledger: LedgerWriter, progress: BuildProgress): void {
  if (progress.kind === 'note') ledger.log('step', progress.text);
  else if (progress.kind === 'step')
    ledger.log(
      'step',
      `${progress.cached ? 'CACHED ' : ''}[${progress.number}/${progress.count}] ${progress.text}`,
    );
  else for (const line of progress.text.split('\n')) if (line.trim() !== '') ledger.log('output', line);
}

async function build(
  { client, order, request, network }: Job,
  onProgress: (progress: BuildProgress) => void,
): Promise<Built> {
  const base = await baseOf(client, request);
  const { cpus, memoryMb } = order;
  const { fromImageRegistry: registry } = request;
  const credentials = registry && { username: registry.username, password: registry.password };
  const image = await buildRecipe(
    client,
    recipeOf(request, base.from, base.traits !== null),
    (copy) => cargoOf(client, copy as UploadedCopy),
    { cpus, memoryMb, network, credentials, onProgress, cache: !request.force },
    null,
  );
  const startCommand = request.startCmd || (base.traits?.startCommand ?? null);
  const readyCommand = request.readyCmd || (base.traits?.readyCommand ?? null);
  const traits = { cpus, memoryMb, startCommand, readyCommand };
  if (startCommand || readyCommand) {
    onProgress({ kind: 'note', text: 'Trying the start and ready commands.' });
    const name = `rollbox-build/${randomUUID()}`;
    const box = await client.sandbox({ name, image: image.id, cpus, memoryMb, network, lifetimeMs: 900_000 });
    await startTemplate(box, { ...traits, env: image.env }).finally(() => client.delete(name));
  }
  return { image: image.id, traits };
}

function reasonFor(error: unknown): Reason {
  const message = messageOf(error);
  if (!(error instanceof RollboxError) || error.blame === 'platform')
    return {
      message: `Rollbox failed, not the template. Build again: the finished steps are cached. ${message}`,
    };
  const { place } = error.details;
  return typeof place === 'string' ? { message, step: place.replace('step ', '') } : { message };
}

export interface Started {
  /** The ledger says that this node has the build. */
  readonly taken: Promise<void>;
  /** The ledger has its outcome. */
  readonly ended: Promise<void>;
}

export class Builds {
  readonly #limit = pLimit(RUNNING_MAX);
  readonly #runs = new Map<string, Run>();
  readonly #jobs = new Map<string, Started>();

  get isFull(): boolean {
    return this.#jobs.size >= BUILDS_MAX;
  }

  /** Again: no harm. */
  start(job: Job): Started {
    const { client, template, buildId } = job;
    const known = this.#jobs.get(buildId);
    if (known) return known;
    const ledger = new LedgerWriter(client, template, buildId);
    const taken = ledger.flush();
    const ended = taken
      .then(() => this.#complete(job, ledger))
      .then(() => null, reasonFor)
      .then((reason) => ledger.close(reason))
      .finally(() => this.#jobs.delete(buildId));
    this.#jobs.set(buildId, { taken, ended });
    return { taken, ended };
  }

  async #complete(job: Job, ledger: LedgerWriter): Promise<void> {
    const { client, caller, template, buildId, order, request } = job;
    const digest = sha256(encode([caller, order.cpus, order.memoryMb, JSON.stringify(request)]));
    const run = this.#runs.get(digest) ?? this.#launch(digest, job);
    if (run.ledgers.size > 0)
      ledger.log('step', 'The same build is under way for another worker, and is shared.');
    if (run.hasBegun) ledger.begin();
    run.ledgers.add(ledger);
    const { image, traits } = await run.built;
    await publish(client, template, order.tags, image, { ...traits, buildId });
  }

  #launch(digest: string, job: Job): Run {
    const ledgers = new Set<LedgerWriter>();
    const built = this.#limit(() => {
      run.hasBegun = true;
      for (const ledger of ledgers) ledger.begin();
      return build(job, (progress) => ledgers.forEach((ledger) => report(ledger, progress)));
    });
    const run: Run = { ledgers, hasBegun: false, built: built.finally(() => this.#runs.delete(digest)) };
    this.#runs.set(digest, run);
    return run;
  }
}
