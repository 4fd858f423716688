// The client, free of I/O: `connect` gives it a NATS connection and the real clock, the simulator its own.
import { z } from 'zod';
import { check, checkPlain } from '../../actors/protocol/check.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import type { NodeUsage, SandboxDetails, SandboxInfo } from '../../actors/protocol/info.js';
import type { Language } from '../../actors/protocol/languages.js';
import { REQUESTS, type Operation, type Replies, type Request } from '../../actors/protocol/operations.js';
import type {
  JobQuery,
  JobSummary,
  Page,
  RolloutQuery,
  RolloutSummary,
  StepMatch,
  StepQuery,
  Trajectory,
  TrajectoryOptions,
} from '../../actors/protocol/rollouts.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { abandonable } from './abort.js';
import { ArchiveCalls, type IndexOptions } from './archive.js';
import { onlySignal, takeSignal, withOptions } from './arguments.js';
import { branch, type Branch, type BranchOptions } from './branch.js';
import { Channel } from './channel.js';
import { Calls, type BatchOptions, type BatchResult, type CallOptions, type CallResult } from './calls.js';
import { Credentials } from './credentials.js';
import type { Transfers } from './files.js';
import { readHistory, readTrajectory } from './history.js';
import { planHost, type HostOptions } from './hosted-options.js';
import { host } from './hosted-start.js';
import type { HostedRollout, Hosting } from './hosted.js';
import type { ImageBuilder } from './image-builder.js';
import { Images } from './images.js';
import { Link, type LinkPorts } from './link.js';
import { Opener } from './opener.js';
import { readOutput } from './output.js';
import { chunksOf } from './payloads.js';
import { Projects } from './projects.js';
import { askChecked } from './requests.js';
import { Sandbox } from './sandbox.js';
import { deleteSelected, listSandboxes, pauseSelected, stopSelected, wakeSelected } from './selection.js';
import type {
  ClusterStatus,
  DrainOptions,
  FaultKind,
  History,
  HistoryOptions,
  ListOptions,
  OpenOptions,
  OutputChunk,
  Selector,
  UsageOptions,
  WaitOptions,
} from './types.js';

const RETRY_FOR_MS = 600_000;

const listOptions = REQUESTS.list.pick({ labels: true, statuses: true });
const historyRequest = REQUESTS.history.omit({ after: true });
const drainOptions = z.strictObject({ evict: z.boolean().nullish(), undo: z.boolean().nullish() });

export interface ClientSetup extends LinkPorts {
  readonly project?: string | null;
  /** Recorded with every step. */
  readonly caller?: string | null;
  readonly retryForMs?: number | null;
  readonly languages?: Readonly<Record<string, Language>> | null;
  readonly transfers?: Transfers;
  readonly imageBuilder?: ImageBuilder;
  readonly hosting?: Hosting;
  /** Releases the transport. Called once. */
  readonly close?: () => void | Promise<void>;
}

export class Client {
  readonly images: Images;
  readonly credentials: Credentials;
  readonly projects: Projects;
  readonly #link: Link;
  readonly #archive: ArchiveCalls;
  readonly #opener: Opener;
  readonly #calls: Calls;
  readonly #transfers: Transfers | null;
  readonly #hosting: Hosting | null;
  readonly #release: ClientSetup['close'];
  #closing: Promise<void> | null = null;

  /** @internal */
  constructor(setup: ClientSetup) {
    const project = check(field.id, setup.project ?? DEFAULTS.project, 'project');
    this.#link = new Link(setup, project, setup.caller ?? null, setup.retryForMs ?? RETRY_FOR_MS);
    this.#archive = new ArchiveCalls(this.#link);
    this.#opener = new Opener(this.#link);
    this.#calls = new Calls(this.#link, setup.languages ?? {});
    this.images = new Images(this.#link, this, setup.imageBuilder ?? null);
    this.projects = new Projects(this.#link);
    this.credentials = new Credentials(this.#link);
    this.#transfers = setup.transfers ?? null;
    this.#hosting = setup.hosting ?? null;
    this.#release = setup.close;
  }

  /** Creates a sandbox, or takes over the one of that name: its earlier worker is fenced off. */
  async sandbox(options?: OpenOptions): Promise<Sandbox> {
    return new Sandbox(this.#link, this.#transfers, await this.#opener.open(options));
  }

  /** Runs an agent loop in a sandbox, where it needs no trainer, or joins the one of that name. */
  async host(options: HostOptions): Promise<HostedRollout> {
    const [signal, rest] = takeSignal(options, 'host');
    if (!this.#hosting) throw failure('unsupported', 'This client cannot host a loop. Use connect().');
    return host({ ...this.#hosting, client: this, link: this.#link }, planHost(rest), signal);
  }

  /** A new rollout that begins with recorded steps of `name`, run again. The original is only read. */
  branch(name: string, options?: BranchOptions): Promise<Branch> {
    return branch({ link: this.#link, transfers: this.#transfers, cluster: this }, name, options);
  }

  /** A handle on a sandbox as it is now: no fast-forward, and no fencing. */
  async attach(name: string, options?: WaitOptions): Promise<Sandbox> {
    const { sandbox } = await this.#ask('find', { name }, onlySignal(options, 'attach'), 'attach');
    return new Sandbox(this.#link, this.#transfers, {
      sandbox,
      token: null,
      resumed: true,
      named: true,
      secrets: null,
    });
  }

  /** The latest attempt under that name, as it is now. Only reads. */
  async info(name: string, options?: WaitOptions): Promise<SandboxDetails> {
    const { sandbox, network } = await this.#ask('find', { name }, onlySignal(options, 'info'), 'info');
    return { ...sandbox, network: network ?? null };
  }

  /** Runs a program once, in a warm container that holds nothing of any other call. */
  call(options: CallOptions): Promise<CallResult> {
    return this.#calls.one(options);
  }

  /** Compiles a program once, and runs it on each input in turn. No run sees another's files. */
  callBatch(options: BatchOptions): Promise<BatchResult> {
    return this.#calls.batch(options);
  }

  /** Lays `values` over the sandbox's annotations, also after it has ended. */
  async annotate(
    name: string,
    values: Readonly<Record<string, unknown>>,
    options?: WaitOptions,
  ): Promise<SandboxInfo> {
    const signal = onlySignal(options, 'annotate');
    checkPlain(values, 'annotations');
    return (await this.#ask('annotate', { name, values: decode(encode(values)) }, signal)).sandbox;
  }

  async history(name: string, options?: HistoryOptions): Promise<History> {
    const [signal, rest] = takeSignal(options, 'history');
    const request = check(historyRequest, withOptions({ name }, rest, 'history'), 'arguments of history');
    return abandonable(readHistory(this.#link, request, signal), signal);
  }

  /** One attempt's events as they are stored, with no payload fetched. */
  async trajectory(name: string, options?: TrajectoryOptions & WaitOptions): Promise<Trajectory> {
    const [signal, { callsExcept, ...rest }] = takeSignal(options, 'trajectory');
    const except = check(z.array(field.key).nullish(), callsExcept, 'callsExcept of trajectory');
    const given = withOptions({ name }, rest, 'trajectory');
    const request = check(REQUESTS.history, given, 'arguments of trajectory');
    return abandonable(readTrajectory(this.#link, request, signal, except), signal);
  }

  /** A payload that an event of that attempt holds or names, piece by piece. */
  bytes(
    sandbox: Pick<SandboxInfo, 'name' | 'id'>,
    payload: field.Payload,
    options?: WaitOptions,
  ): AsyncIterable<Uint8Array> {
    const channel = new Channel(this.#link, { name: sandbox.name, id: sandbox.id, node: ANY_NODE }, null);
    return chunksOf(channel, payload, onlySignal(options, 'bytes'));
  }

  /** What a command of that attempt writes, from its start and as it comes, until the step ends. */
  output(
    sandbox: Pick<SandboxInfo, 'name' | 'id' | 'node'>,
    step: number,
    options?: WaitOptions,
  ): AsyncIterable<OutputChunk> {
    const channel = new Channel(this.#link, sandbox, null);
    return readOutput(channel, step, { stdoutOffset: 0, stderrOffset: 0 }, onlySignal(options, 'output'));
  }

  /** The latest attempt of each name that matches, in the order of creation. */
  async list(options?: ListOptions): Promise<SandboxInfo[]> {
    const [signal, rest] = takeSignal(options, 'list');
    const query = check(listOptions, rest, 'options of list');
    return listSandboxes(this.#link, query, signal);
  }

  /** @internal For the gateway, which reads only as many pages as it needs. */
  static listPage(client: Client, query: Request<'list'>, signal: AbortSignal): Promise<Replies['list']> {
    return client.#ask('list', query, signal);
  }

  /** A page of summaries, of the latest attempt of each name. */
  rollouts(options?: RolloutQuery & IndexOptions): Promise<Page<RolloutSummary>> {
    return this.#archive.page('rollouts', options);
  }

  /** A page of rollouts grouped by a label, the newest group first. */
  jobs(options?: JobQuery & IndexOptions): Promise<Page<JobSummary>> {
    return this.#archive.page('jobs', options);
  }

  /** A page of the steps that match, of all attempts, the newest rollout first. */
  search(options?: StepQuery & IndexOptions): Promise<Page<StepMatch>> {
    return this.#archive.page('search', options);
  }

  /** Stops a sandbox, whichever worker holds it, or every live one with the labels. A name counts as 1. */
  async stop(selector: Selector, options?: WaitOptions): Promise<{ stopped: number }> {
    return { stopped: await stopSelected(this.#link, selector, onlySignal(options, 'stop')) };
  }

  /** Freezes and pages out a sandbox, or every live one with the labels, and stops their clocks. Any step wakes one. */
  async pause(selector: Selector, options?: WaitOptions): Promise<{ paused: number }> {
    return { paused: await pauseSelected(this.#link, selector, onlySignal(options, 'pause')) };
  }

  /** Wakes without a step, so that background processes and open steps go on. A live name counts as 1. */
  async wake(selector: Selector, options?: WaitOptions): Promise<{ woken: number }> {
    return { woken: await wakeSelected(this.#link, selector, onlySignal(options, 'wake')) };
  }

  /** Stops the sandboxes if need be, and removes the history of all their attempts. */
  async delete(selector: Selector, options?: WaitOptions): Promise<{ deleted: number }> {
    return { deleted: await deleteSelected(this.#link, selector, onlySignal(options, 'delete')) };
  }

  async status(options?: WaitOptions): Promise<ClusterStatus> {
    return this.#ask('status', {}, onlySignal(options, 'status'));
  }

  /** What one node's sandboxes ask for and use, with its `limit` largest. */
  async usage(node: string, options?: UsageOptions): Promise<NodeUsage> {
    const [signal, rest] = takeSignal(options, 'usage');
    return this.#askNode(node, 'usage', check(REQUESTS.usage, rest, 'options of usage'), signal);
  }

  /** Has a node take no new sandboxes. Gives how many it still holds. */
  async drain(node: string, options?: DrainOptions): Promise<{ sandboxes: number }> {
    const [signal, rest] = takeSignal(options, 'drain');
    const { evict, undo } = check(drainOptions, rest, 'options of drain');
    if (evict && undo)
      throw failure('invalid', 'Invalid options of drain: give "evict" or "undo", not both.');
    return this.#askNode(node, 'drain', { drain: !undo, evict }, signal);
  }

  /** Inflicts one of the platform's failures on a sandbox, to test how a trainer masks it. */
  async fault(name: string, kind: FaultKind, options?: WaitOptions): Promise<SandboxInfo> {
    return (await this.#ask('fault', { name, kind }, onlySignal(options, 'fault'))).sandbox;
  }

  /** Lets go of all sandboxes, and stops none. Calls that are under way reject with `closed`. */
  close(): Promise<void> {
    this.#link.close();
    return (this.#closing ??= (async () => this.#release?.())());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #askNode<O extends Operation>(
    node: string,
    operation: O,
    request: Request<O>,
    signal: AbortSignal | null,
  ): Promise<Replies[O]> {
    check(field.id, node, 'node');
    const { nodes } = await this.status({ signal });
    if (!nodes.some((known) => known.node === node)) {
      throw failure('not-found', `There is no node "${node}". "rollbox status" lists them.`);
    }
    const route = { target: node };
    return abandonable(this.#link.ask(operation, request, { route, pinned: true, signal }), signal);
  }

  #ask<O extends Operation>(
    operation: O,
    given: unknown,
    signal: AbortSignal | null,
    call: string = operation,
  ): Promise<Replies[O]> {
    return askChecked(this.#link, operation, given, call, { signal });
  }
}

export function createClient(setup: ClientSetup): Client {
  return new Client(setup);
}
