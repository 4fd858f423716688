import { NoReply, type Bus, type BusMessage } from '../../actors/ports/bus.js';
import { HEARTBEAT_SUBJECT } from '../../actors/protocol/subjects.js';
import type { Dice } from './dice.js';
import type { SimProcess } from './process.js';
import type { SimWorld } from './world.js';

export const MESSAGE_BYTES_MAX = 1024 * 1024;

interface Receiver {
  readonly process: SimProcess;
  readonly handler: (message: BusMessage) => void;
}

interface Subscription extends Receiver {
  readonly pattern: readonly string[];
  readonly queue: string | undefined;
}

function matches(pattern: readonly string[], words: readonly string[]): boolean {
  return pattern.length === words.length && pattern.every((word, at) => word === '*' || word === words[at]);
}

/** The NATS servers, as far as plain messages go. */
export class Broker {
  private readonly subscriptions = new Set<Subscription>();
  /** For each subject, the groups that each get one copy of a message. */
  private readonly routes = new Map<string, Subscription[][]>();
  private readonly inboxes = new Map<string, Receiver>();
  private requests = 0;
  private readonly dice: Dice;

  constructor(private readonly world: SimWorld) {
    this.dice = world.dice('queue groups');
  }

  connect(process: SimProcess, inboxPrefix: string): Bus {
    return {
      publish: (subject, data) => this.send(process, { subject, replyTo: null, data }, null),
      request: (subject, data, timeoutMs) => this.request(process, inboxPrefix, subject, data, timeoutMs),
      subscribe: (pattern, handler, queue) => {
        const subscription = { process, handler, queue, pattern: pattern.split('.') };
        this.subscriptions.add(subscription);
        this.routes.clear();
        return () => this.remove(subscription);
      },
    };
  }

  /** The servers notice that the process is gone. */
  disconnect(process: SimProcess): void {
    for (const subscription of this.subscriptions) {
      if (subscription.process === process) this.remove(subscription);
    }
    for (const [inbox, receiver] of this.inboxes)
      if (receiver.process === process) this.inboxes.delete(inbox);
  }

  private remove(subscription: Subscription): void {
    this.subscriptions.delete(subscription);
    this.routes.clear();
  }

  private request(
    process: SimProcess,
    inboxPrefix: string,
    subject: string,
    data: Uint8Array,
    timeoutMs: number,
  ): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      const replyTo = `${inboxPrefix}.sim.${++this.requests}`;
      const fail = (reason: NoReply['reason']): void => {
        if (this.inboxes.delete(replyTo)) reject(new NoReply(reason));
      };
      const timer = this.world.busUp
        ? process.enter(timeoutMs, () => fail('timeout'))
        : process.enter(0, () => fail('disconnected'));
      const handler = (reply: BusMessage): void => {
        timer.run = null;
        if (this.inboxes.delete(replyTo)) resolve(reply.data);
      };
      this.inboxes.set(replyTo, { process, handler });
      this.send(process, { subject, replyTo, data }, () => {
        if (process.site.hears) process.enter(this.world.delayMs(), () => fail('no-responders'));
      });
    });
  }

  private send(from: SimProcess, message: BusMessage, onUnheard: (() => void) | null): void {
    const { world } = this;
    if (message.data.length > MESSAGE_BYTES_MAX) {
      return world.observer.threw(new Error(`${message.data.length} bytes were sent on ${message.subject}`));
    }
    if (!from.alive || !from.site.sends || !world.busUp) return;
    const inbox = this.inboxes.get(message.subject);
    if (inbox) return this.deliver(from, inbox, message);
    // An answer that came too late. Routing it would only fill the cache.
    if (message.subject.includes('inbox.')) return;
    const groups = this.route(message.subject);
    if (groups.length === 0) onUnheard?.();
    for (const group of groups) {
      this.deliver(from, group.length === 1 ? group[0]! : this.dice.pick(group), message);
    }
  }

  private deliver(from: SimProcess, to: Receiver, message: BusMessage): void {
    const { world } = this;
    const { site } = to.process;
    world.work.add(message.subject === HEARTBEAT_SUBJECT ? 'heartbeat' : 'message');
    if (!site.hears || site.deafTo.has(from.site) || world.strikes('message-lost')) return;
    const arrive = (): void => {
      if (!('pattern' in to) || this.subscriptions.has(to as Subscription)) to.handler(message);
    };
    const delayMs = world.delayMs();
    to.process.receive(delayMs + (world.strikes('message-reordered') ? world.lateMs() : 0), arrive);
    if (world.strikes('message-doubled')) to.process.receive(delayMs + world.lateMs(), arrive);
  }

  private route(subject: string): Subscription[][] {
    const known = this.routes.get(subject);
    if (known) return known;
    const words = subject.split('.');
    const groups = new Map<unknown, Subscription[]>();
    for (const subscription of this.subscriptions) {
      if (!matches(subscription.pattern, words)) continue;
      const name = subscription.queue ?? subscription;
      if (!groups.get(name)?.push(subscription)) groups.set(name, [subscription]);
    }
    const route = [...groups.values()];
    this.routes.set(subject, route);
    return route;
  }
}
