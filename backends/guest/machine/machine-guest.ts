// The guest inside a virtual machine. While the sandbox is frozen its machine may be saved, and is then woken for any
// call that needs it, and saved again afterwards.
import { EventEmitter, once } from 'node:events';
import type { Guest, Placement, TerminalSize, Work, WorkResult } from '../../../actors/ports/backend.js';
import { noNews, type PortAnswer, type PortCall } from '../../../actors/ports/connections.js';
import { hasCode } from '../../../actors/protocol/errors.js';
import type { Accelerator } from '../../../actors/protocol/options.js';
import type { OutputPieces } from '../../../actors/protocol/results.js';
import type { Machine } from '../../host/qemu/machine.js';
import { type ConnectedGuest, type Inheritance, type StepFacts, connectGuest } from '../index.js';
import { lostError } from '../link.js';
import { Idleness } from './idleness.js';
import { type InitClient, Unanswered } from './init-client.js';
import { Stalls } from './stalls.js';

const SAVE_AGAIN_MS = 5000;

export interface MachineGuestOptions {
  readonly machine: Machine;
  /** Closed with the guest. */
  readonly init: InitClient;
  readonly placement: Placement;
  /** The steps that an adopted guest must keep. Null: the guest was just started. */
  readonly openSteps: readonly number[] | null;
  readonly inheritance?: Inheritance;
}

/** As `connectGuest`. A saved machine is woken for the greeting, and saved again. */
export async function connectMachineGuest(options: MachineGuestOptions): Promise<MachineGuest | null> {
  const { machine, init, placement, openSteps, inheritance } = options;
  const wasSaved = machine.state === 'saved';
  const facts = new WeakMap<object, StepFacts>();
  await machine.wake();
  const client = await connectGuest({
    openSteps,
    inheritance,
    placement: { ...placement, onGone: (reason) => placement.onGone(machine.ending ?? reason) },
    review: (end, measured) => void facts.set(end, measured),
    connect: () =>
      init.connect().catch(async (error: unknown) => {
        await machine.settled();
        throw machine.state === 'over'
          ? Object.assign(new Error(machine.ending!), { code: 'ECONNREFUSED' })
          : error;
      }),
  });
  if (!client) return null;
  const guest = new MachineGuest(machine, init, client, facts, wasSaved);
  if (wasSaved) await guest.save().catch(() => {});
  return guest;
}

export class MachineGuest implements Guest {
  readonly idleness: Idleness;
  readonly #stalls: Stalls;
  readonly #events = new EventEmitter().setMaxListeners(0);
  /** While frozen, by step: the offsets at which it has nothing more to say. */
  readonly #silent = new Map<number, { readonly offsets: string; readonly pieces: OutputPieces }>();
  /** Calls that need the machine to run. */
  #users = 0;
  #saveTimer: NodeJS.Timeout | undefined;
  #wantsSaving: boolean;

  constructor(
    readonly machine: Machine,
    readonly init: InitClient,
    readonly client: ConnectedGuest,
    private readonly facts: WeakMap<object, StepFacts>,
    private isFrozen: boolean,
  ) {
    this.#wantsSaving = isFrozen;
    this.#stalls = new Stalls(machine, init);
    this.idleness = new Idleness(machine, init);
    machine.on('resumed', () => void init.setTime().catch(() => {}));
  }

  get highWater(): number {
    return this.client.highWater;
  }

  get accelerator(): Accelerator {
    return this.machine.record.plan.accelerator;
  }

  get secretValues(): readonly string[] {
    return this.client.secretValues;
  }

  setSecrets(secrets: Readonly<Record<string, string>>): Promise<void> {
    return this.#awake(this.client.setSecrets(secrets));
  }

  async run(number: number, work: Work): Promise<WorkResult> {
    const watched = this.#stalls.begin(work);
    this.idleness.begin();
    const running = this.client.run(number, work).finally(() => {
      this.#stalls.end(work, watched);
      this.idleness.end();
    });
    // Replies come in order, so this gives a step that has ended the time to say so.
    if (this.isFrozen) this.#awake(this.client.setClock('stopped')).catch(() => {});
    const result = await running.catch((error: unknown) => this.#rethrow(error));
    if (watched && result.kind === 'command' && result.outcome === 'timed-out') {
      this.#stalls.review(watched, { ...result, starvedMs: this.facts.get(result)?.starvedMs ?? 0 });
    }
    return result;
  }

  acknowledge(number: number): void {
    this.client.acknowledge(number);
  }

  /** Following a frozen sandbox's output neither keeps its machine from being saved nor wakes it again and again. */
  async output(
    number: number,
    stdoutOffset: number,
    stderrOffset: number,
    waitMs: number,
  ): Promise<OutputPieces> {
    const untilMs = performance.now() + waitMs;
    if (!this.isFrozen) {
      const asked = this.client.output(number, stdoutOffset, stderrOffset, waitMs);
      const pieces = await this.#unless('frozen', asked);
      if (pieces) return pieces;
    }
    const offsets = `${stdoutOffset} ${stderrOffset}`;
    let known = this.#silent.get(number);
    if (known?.offsets !== offsets) {
      const pieces = await this.#awake(this.client.output(number, stdoutOffset, stderrOffset, 0));
      if (!this.isFrozen || pieces.stdout.data.length + pieces.stderr.data.length > 0) return pieces;
      this.#silent.set(number, (known = { offsets, pieces }));
    }
    const signal = AbortSignal.timeout(Math.max(0, Math.ceil(untilMs - performance.now())));
    await once(this.#events, 'thawed', { signal }).catch(() => {});
    return known.pieces;
  }

  type(number: number, offset: number, data: Uint8Array): Promise<number> {
    return this.#awake(this.client.type(number, offset, data));
  }

  resize(number: number, size: TerminalSize): Promise<void> {
    return this.#awake(this.client.resize(number, size));
  }

  /** A read does not keep a frozen sandbox's machine from being saved. */
  async port(call: PortCall): Promise<PortAnswer> {
    if (call.kind !== 'read' || this.isFrozen) return this.#awake(this.client.port(call));
    return (await this.#unless('frozen', this.client.port(call))) ?? noNews(call);
  }

  /** Stops the guest's clock and the workload. The machine runs on. */
  async freeze(): Promise<void> {
    if (this.machine.state === 'saved') return;
    await this.#awake(this.client.setClock('stopped'));
    await this.ask('freeze');
    this.isFrozen = true;
    this.#events.emit('frozen');
  }

  async thaw(): Promise<void> {
    this.#wantsSaving = false;
    // The time is read only once the machine is there to hear it.
    await this.ask('ping');
    await this.ask('time', Date.now());
    await this.ask('thaw');
    this.isFrozen = false;
    this.#silent.clear();
    this.#events.emit('thawed');
    await this.#awake(this.client.setClock('running'));
  }

  /** If the sandbox is frozen, saves the machine and ends its process, now or once it is not in use. */
  async save(): Promise<void> {
    this.#wantsSaving = this.isFrozen;
    const isWanted = (): boolean => this.#wantsSaving && this.#users === 0;
    if (isWanted()) await this.machine.save(isWanted);
  }

  /** A request to the init that does no harm if it is made twice. Wakes the machine. */
  async ask(...words: (string | number)[]): Promise<string> {
    for (;;) {
      try {
        return await this.#awake(this.init.ask(...words));
      } catch (error) {
        if (!(error instanceof Unanswered) && !hasCode(error, 'lost')) await this.machine.settled();
        if (this.machine.ending !== null) throw lostError(this.machine.ending);
        if (!(error instanceof Unanswered) || this.init.isClosed) throw error;
      }
    }
  }

  /** As `ConnectedGuest.close` and `detach`. */
  disconnect(how: 'close' | 'detach'): void {
    this.#wantsSaving = false;
    clearTimeout(this.#saveTimer);
    this.client[how]();
    this.idleness.close();
    this.init.close();
    this.#events.emit('thawed');
  }

  /** The link knows only that its guest is gone. The machine knows why. */
  #rethrow(error: unknown): never {
    throw hasCode(error, 'lost') && this.machine.ending !== null ? lostError(this.machine.ending) : error;
  }

  async #unless<T>(event: string, work: Promise<T>): Promise<T | null> {
    let listener = (): void => {};
    const happened = new Promise<null>((resolve) =>
      this.#events.once(event, (listener = () => resolve(null))),
    );
    return Promise.race([work, happened]).finally(() => this.#events.off(event, listener));
  }

  /** `call` has been made already, which keeps calls in their order. */
  async #awake<T>(call: Promise<T>): Promise<T> {
    this.#users++;
    try {
      const woken = this.machine.state === 'saved' ? this.machine.wake() : null;
      return await (woken ? Promise.race([call, woken.then(() => call)]) : call);
    } finally {
      if (--this.#users === 0 && this.#wantsSaving) this.#saveLater();
    }
  }

  #saveLater(): void {
    clearTimeout(this.#saveTimer);
    const { logger } = this.machine.berth.site;
    this.#saveTimer = setTimeout(() => {
      if (this.#wantsSaving)
        this.save().catch((err: unknown) => logger.warn({ err }, 'cannot save a machine'));
    }, SAVE_AGAIN_MS).unref();
  }
}
