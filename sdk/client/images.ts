// `client.images`: the project's names in the layer store, which all nodes share.
import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { errorFrom, failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import type {
  CollectionReport,
  FileChange,
  ImageChanges,
  ImageInfo,
  ImageSettings,
  RegistryCredentials,
} from '../../actors/protocol/images.js';
import {
  REQUESTS,
  type JobProgress,
  type Operation,
  type Replies,
  type Request,
} from '../../actors/protocol/operations.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { abandonable } from './abort.js';
import { onlySignal, takeSignal, withOptions } from './arguments.js';
import type { Client } from './client.js';
import type { BuildOptions, BuildResult, ImageBuilder } from './image-builder.js';
import type { Link, Route } from './link.js';
import { Poll } from './poll.js';
import { allPages, askChecked } from './requests.js';
import type { WaitOptions } from './types.js';

export interface ListImagesOptions extends WaitOptions {
  /** Content and cache names too. */
  readonly all?: boolean | null;
}

export interface DefineImageOptions extends WaitOptions {
  /** Default: it has only its id. */
  readonly name?: string | null;
  /** A name, an id, or 'scratch'. Its settings are the new image's. */
  readonly from: string;
  /** Images whose layers go on top, bottom to top. */
  readonly layers?: readonly string[] | null;
  readonly settings?: ImageSettings | null;
  /** An image whose layers are left out. */
  readonly above?: string | null;
}

export interface ImportImageOptions extends WaitOptions {
  /** Default: the reference. */
  readonly name?: string | null;
  /** Default: what the node's auth file has. */
  readonly credentials?: RegistryCredentials | null;
}

export interface PrefetchOptions extends WaitOptions {
  /** Default: every node that is heard. */
  readonly nodes?: readonly string[] | null;
}

export interface Prefetched {
  readonly node: string;
  readonly readBytes: number;
}

export interface CollectOptions extends WaitOptions {
  readonly dryRun?: boolean | null;
  /** Ids of other clusters that once used the store, and are gone for good. */
  readonly forget?: readonly string[] | null;
}

type JobOperation = 'image-changes' | 'image-import' | 'image-prefetch' | 'image-gc';
type ResultOf<O extends JobOperation> = Extract<Replies[O], { status: 'done' }>['result'];

/** A node that has not beaten for this long is not waited for, unless it is named. */
const SILENT_MS = 15_000;

const OF_THE_POLL = { requestId: true, waitMs: true } as const;
const listOptions = REQUESTS['image-list'].pick({ all: true });
const importArguments = REQUESTS['image-import'].omit(OF_THE_POLL);
const prefetchArguments = REQUESTS['image-prefetch']
  .omit(OF_THE_POLL)
  .extend({ nodes: z.array(field.id).min(1).nullish() });
const changesArguments = REQUESTS['image-changes'].pick({ from: true, to: true });
const collectOptions = REQUESTS['image-gc'].omit(OF_THE_POLL);

export class Images {
  readonly #link: Link;
  readonly #client: Client;
  readonly #builder: ImageBuilder | null;

  /** @internal */
  constructor(link: Link, client: Client, builder: ImageBuilder | null) {
    this.#link = link;
    this.#client = client;
    this.#builder = builder;
  }

  /** By name or id. Null if there is none. */
  async find(name: string, options?: WaitOptions): Promise<ImageInfo | null> {
    return (await this.#ask('image-find', { name }, onlySignal(options, 'images.find'))).image;
  }

  /** Sorted by name. */
  async list(options?: ListImagesOptions): Promise<ImageInfo[]> {
    const [signal, rest] = takeSignal(options, 'images.list');
    const query = check(listOptions, rest, 'options of images.list');
    const route = { target: ANY_NODE };
    const pages = await allPages(async (after) => {
      const page = await this.#ask('image-list', { ...query, after }, signal, route);
      route.target = page.node;
      return page;
    });
    const images = pages.flatMap((page) => page.images);
    return images.sort((left, right) => (left.name < right.name ? -1 : 1));
  }

  /** Removes a name. No sandbox changes, and the layers stay until `gc`. */
  async remove(name: string, options?: WaitOptions): Promise<{ removed: boolean }> {
    return this.#ask('image-remove', { name }, onlySignal(options, 'images.remove'));
  }

  /** Makes an image of others' layers, and copies nothing. */
  async define(options: DefineImageOptions): Promise<ImageInfo> {
    const [signal, rest] = takeSignal(options, 'images.define');
    return (await this.#ask('image-define', rest, signal)).image;
  }

  /** The files that differ between two images, such as two snapshots. Layers that they share are not walked. */
  async changes(from: string, to: string, options?: WaitOptions): Promise<ImageChanges> {
    const signal = onlySignal(options, 'images.changes');
    const names = check(changesArguments, { from, to }, 'arguments of images.changes');
    const requestId = this.#link.random.id();
    const changes: FileChange[] = [];
    for (let after = 0; ;) {
      const page = await this.#follow('image-changes', { ...names, requestId, after }, signal);
      changes.push(...page.changes);
      if (page.next === null) return { changes, truncated: page.truncated };
      after = page.next;
    }
  }

  /** Has a node import from a registry that its settings allow. */
  async import(reference: string, options?: ImportImageOptions): Promise<ImageInfo> {
    const call = 'images.import';
    const [signal, rest] = takeSignal(options, call);
    const fields = check(importArguments, withOptions({ reference }, rest, call), `arguments of ${call}`);
    return this.#follow('image-import', fields, signal);
  }

  /** Runs steps in a sandbox, and keeps the result. */
  async build(options: BuildOptions): Promise<BuildResult> {
    if (!this.#builder)
      throw failure('unsupported', 'This client cannot build images. Make one with connect().');
    return this.#builder(this.#client, options);
  }

  /** Has nodes read the images ahead of their use. */
  async prefetch(names: readonly string[], options?: PrefetchOptions): Promise<Prefetched[]> {
    const call = 'images.prefetch';
    const [signal, rest] = takeSignal(options, call);
    const { nodes, ...fields } = check(
      prefetchArguments,
      withOptions({ names }, rest, call),
      `arguments of ${call}`,
    );
    const known = (await this.#client.status({ signal })).nodes;
    const unknown = nodes?.find((node) => !known.some((info) => info.node === node));
    if (unknown) throw failure('not-found', `There is no node "${unknown}". "rollbox status" lists them.`);
    const targets = nodes ?? known.filter(({ silentMs }) => silentMs < SILENT_MS).map(({ node }) => node);
    return Promise.all(
      [...new Set(targets)].map(async (node) => ({
        node,
        ...(await this.#follow('image-prefetch', fields, signal, node)),
      })),
    );
  }

  /** Removes the layers that no name, sandbox, kept trajectory or work under way needs. */
  async gc(options?: CollectOptions): Promise<CollectionReport> {
    const [signal, rest] = takeSignal(options, 'images.gc');
    return this.#follow('image-gc', check(collectOptions, rest, 'options of images.gc'), signal);
  }

  async #follow<O extends JobOperation>(
    operation: O,
    fields: object,
    signal: AbortSignal | null,
    node?: string,
  ): Promise<ResultOf<O>> {
    const link = this.#link;
    const requestId = link.random.id();
    const route = { target: node ?? ANY_NODE };
    for (const poll = new Poll(link); ; await abandonable(poll.again(), signal)) {
      const request = { requestId, ...fields, waitMs: poll.waitMs } as Request<O>;
      const asking = link.ask(operation, request, { route, pinned: node !== undefined, signal });
      const progress = (await abandonable(asking, signal)) as JobProgress<ResultOf<O>>;
      if (progress.status === 'done') return progress.result;
      if (progress.status === 'failed') throw errorFrom(progress.error);
      route.target = progress.node;
    }
  }

  #ask<O extends Operation>(
    operation: O,
    given: unknown,
    signal: AbortSignal | null,
    route?: Route,
  ): Promise<Replies[O]> {
    return askChecked(this.#link, operation, given, operation.replace('image-', 'images.'), {
      route,
      signal,
    });
  }
}
