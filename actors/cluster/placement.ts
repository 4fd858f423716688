import { NoReply } from '../ports/bus.js';
import { Commons } from '../projects/commons.js';
import { failure, hasCode, type RollboxError } from '../protocol/errors.js';
import { DEFAULTS } from '../protocol/limits.js';
import type { BackendKind } from '../protocol/options.js';
import type { Context } from '../runtime/context.js';
import { within } from '../runtime/patience.js';
import { obstacleTo } from '../supervisor/admission.js';
import type { Creation, CreationOutcome } from '../supervisor/creation.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import { ask } from './ask.js';
import { burdenOf, chooseAmong } from './choice.js';
import { FairQueue, type Line } from './fair-queue.js';
import type { Peer, Peers } from './peers.js';

/** While creations wait, room is looked for this often. A report of 'busy' is stale after as long. */
const RETRY_MS = 100;
/** A creation that nobody has asked about for this long is dropped: its worker is gone. */
const ABANDONED_MS = 5000;

/** How long a creation waits for quota that may be held by its name's last attempt, or by a copy of itself. */
const SUCCESSION_MS = 10_000;
const PARKED_MS_MAX = 2000;

/** One creation on its way to a node. It lives in this node's memory only; its worker asks again if that is lost. */
export interface Ticket {
  readonly id: string;
  readonly line: Line;
  readonly creation: Creation;
  readonly issuedAtMs: number;
  wantedUntilMs: number;
  /** A node was asked and did not answer. */
  inDoubt?: boolean;
  /** The node that has created the sandbox. */
  readonly placed: Promise<string>;
  readonly resolve: (node: string) => void;
  readonly reject: (error: unknown) => void;
}

const backendOf = (creation: Creation): BackendKind => creation.options.backend ?? DEFAULTS.backend;

/** Finds a node for each creation that this node is asked for. */
export class Placement {
  private readonly tickets = new Map<string, Ticket>();
  private readonly queues = new Map<BackendKind, FairQueue<Ticket>>();
  private retrying = false;
  /** Creations that wait for their project's quota, outside the queues. */
  private readonly parked: Commons;

  constructor(
    private readonly context: Context,
    private readonly supervisor: Supervisor,
    private readonly peers: Peers,
  ) {
    this.parked = new Commons(context.settings.queueMax, () => this.overloaded('too many wait for quota'));
  }

  find(id: string): Ticket | undefined {
    return this.tickets.get(id);
  }

  /** Throws `unsupported` or `overloaded`. */
  issue(id: string, creation: Creation): Ticket {
    const { context } = this;
    const known = this.tickets.get(id);
    if (known) return known;
    const kind = backendOf(creation);
    const offered =
      context.backends.some((backend) => backend.kind === kind) ||
      this.peers.all.some(({ report }) => report?.backends.includes(kind));
    if (!offered)
      throw failure('unsupported', `No node has the "${kind}" backend. \`rollbox status\` lists them.`);

    const line = [...this.supervisor.projects.tree.lineOf(creation.project), creation.labels.job ?? ''];
    const queue = this.queueOf(creation);
    if (queue.size >= context.settings.queueMax) {
      const refusal = this.overloaded(`${queue.size} creations are waiting already`);
      const victim = queue.victimFor(line);
      if (!victim) throw refusal;
      this.drop(victim, refusal);
    }
    const nowMs = context.clock.monotonicMs();
    let resolve!: Ticket['resolve'];
    let reject!: Ticket['reject'];
    const placed = new Promise<string>((...settlers) => ([resolve, reject] = settlers));
    placed.catch(() => {}); // Its worker may be between two polls, and then meets the same refusal on the next.
    const wantedUntilMs = nowMs + ABANDONED_MS;
    const ticket = { id, line, creation, issuedAtMs: nowMs, wantedUntilMs, placed, resolve, reject };
    this.tickets.set(id, ticket);
    queue.push(line, ticket);
    this.pump();
    return ticket;
  }

  /** The sandbox's node, or undefined if the ticket is still waiting after `waitMs`. */
  async wait(ticket: Ticket, waitMs: number): Promise<string | undefined> {
    const { clock, settings } = this.context;
    const nowMs = clock.monotonicMs();
    const leftMs = ticket.issuedAtMs + settings.queueWaitMs - nowMs;
    ticket.wantedUntilMs = Math.max(ticket.wantedUntilMs, nowMs + waitMs + ABANDONED_MS);
    const node = await within(clock, Math.min(waitMs, Math.max(leftMs, RETRY_MS)), ticket.placed);
    if (node !== undefined || leftMs > waitMs) return node;
    if (!this.queueOf(ticket.creation).remove(ticket.line, ticket)) {
      throw failure('unavailable', 'The creation is still being recorded. Try again.');
    }
    const refusal = this.overloaded(`no node had room within ${settings.queueWaitMs} ms`);
    this.drop(ticket, refusal);
    throw refusal;
  }

  dropAbandoned(): void {
    const nowMs = this.context.clock.monotonicMs();
    for (const ticket of this.tickets.values()) {
      if (nowMs > ticket.wantedUntilMs) this.withdraw(ticket);
    }
  }

  /** A creation that is on its way to a node cannot be called back, but it is not sent to another. */
  withdraw(ticket: Ticket): void {
    ticket.wantedUntilMs = -Infinity;
    if (this.queueOf(ticket.creation).remove(ticket.line, ticket))
      this.drop(ticket, failure('unavailable', 'The creation was abandoned. Try again.'));
  }

  /** Sends waiting creations on for as long as some node has room. */
  pump(): void {
    for (const [kind, queue] of this.queues) {
      while (queue.size > 0) {
        const target = this.choose(kind);
        if (target === null) {
          this.pumpLater();
          break;
        }
        void this.send(queue.shift() as Ticket, target);
      }
    }
  }

  private pumpLater(): void {
    if (this.retrying) return;
    this.retrying = true;
    this.context.clock.after(RETRY_MS, () => {
      this.retrying = false;
      this.pump();
    });
  }

  private queueOf(creation: Creation): FairQueue<Ticket> {
    const queue = this.queues.get(backendOf(creation)) ?? new FairQueue();
    this.queues.set(backendOf(creation), queue);
    return queue;
  }

  private overloaded(cause: string): RollboxError {
    this.context.reached('queue-overflowed');
    return failure(
      'overloaded',
      `The cluster is full: ${cause}. Try again later, stop sandboxes, or add nodes.`,
    );
  }

  private drop(ticket: Ticket, error: unknown): void {
    this.queueOf(ticket.creation).remove(ticket.line, ticket);
    if (this.tickets.get(ticket.id) === ticket) this.tickets.delete(ticket.id);
    ticket.reject(error);
  }

  private choose(kind: BackendKind): Peer | 'here' | null {
    const { peers } = this;
    const nowMs = this.context.clock.monotonicMs();
    const burden = (index: number): number | null => {
      const peer = peers.all[index];
      const report = peer ? peer.report : this.supervisor.report();
      if (!report || (peer && (peer.unreachable || peers.isSilent(peer)))) return null;
      const obstacle = obstacleTo(report, kind, peer?.sent);
      // One creation goes to see whether a busy node still is, and brings a fresh report back.
      const worthAsking = obstacle === 'busy' && peer?.sent === 0 && nowMs - peer.reportedAtMs >= RETRY_MS;
      return obstacle && !worthAsking ? null : burdenOf(report, peer?.sent ?? 0);
    };
    const index = chooseAmong(peers.all.length + 1, burden, this.context.random);
    return index === null ? null : (peers.all[index] ?? 'here');
  }

  private async send(ticket: Ticket, target: Peer | 'here'): Promise<void> {
    const { creation } = ticket;
    try {
      const outcome = await (target === 'here'
        ? this.supervisor.create(creation)
        : this.forward(ticket, target));
      if (outcome === 'raced') {
        // Only a worker that is still alive asks again, so a dead one's creation never takes over a sandbox.
        const details = { retryAfterMs: 0 };
        throw failure('unavailable', 'The name changed hands during the creation. Try again.', { details });
      }
      if (outcome === 'created') {
        this.tickets.delete(ticket.id);
        ticket.resolve(target === 'here' ? this.context.node : target.node);
      } else this.requeue(ticket);
    } catch (error) {
      if (!this.park(ticket, error)) this.drop(ticket, error);
    }
    this.pump();
  }

  private requeue(ticket: Ticket): void {
    this.queueOf(ticket.creation).push(ticket.line, ticket);
    if (ticket.wantedUntilMs === -Infinity) this.withdraw(ticket);
  }

  /** Holds a creation back for a while, if waiting should get it past a quota. A rate paces, and refuses only then. */
  private park(ticket: Ticket, error: unknown): boolean {
    const { clock, random, settings } = this.context;
    if (!hasCode(error, 'quota') || !error.retryable || !this.parked.hasRoom(ticket.line)) return false;
    const ageMs = clock.monotonicMs() - ticket.issuedAtMs;
    const paced = error.details.resource === 'creationsPerSecond';
    const patienceMs = Math.min(
      settings.queueWaitMs / 2,
      paced ? Infinity : ticket.creation.head > 0 || ticket.inDoubt ? SUCCESSION_MS : 0,
    );
    // The longer it has waited, the more others wait too.
    const backOffMs = Math.min(PARKED_MS_MAX, RETRY_MS + ageMs / 4) * random.fraction();
    const delayMs = Number(error.details.retryAfterMs ?? RETRY_MS) + backOffMs;
    if (ageMs + delayMs > patienceMs) return false;
    this.parked.take(ticket.line);
    clock.after(delayMs, () => {
      this.parked.add(ticket.line, -1);
      this.requeue(ticket);
      this.pump();
    });
    return true;
  }

  private async forward(ticket: Ticket, peer: Peer): Promise<CreationOutcome> {
    peer.sent++;
    try {
      const { outcome, report } = await ask(this.context, peer.node, 'create', ticket.creation);
      peer.report = report;
      peer.reportedAtMs = this.context.clock.monotonicMs();
      return outcome;
    } catch (error) {
      if (!(error instanceof NoReply)) throw error;
      // It may have created the sandbox all the same. Then the next node's conditional append fails.
      peer.unreachable = ticket.inDoubt = true;
      return 'refused';
    } finally {
      peer.sent--;
    }
  }
}
