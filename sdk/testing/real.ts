// What the tests on a real node share: gates that hold a command, and a network that loses replies.
import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { NoReply } from '../../actors/ports/bus.js';
import { inboxPrefix } from '../../actors/protocol/subjects.js';
import { until, type TestNode } from '../../scripts/testing/test-node.js';
import { createClient, type Client } from '../client/client.js';
import type { OutputChunk } from '../index.js';
import { NatsTransport } from '../nats-transport.js';
import { systemClock, systemRandom } from '../system-world.js';

function commandLineOf(pid: string): string {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, 'utf8');
  } catch {
    return '';
  }
}

/** Holds a script until the test opens it, by a signal, which needs no daemon. */
export class Gate {
  private readonly mark = `gate-${randomUUID()}`;
  /** The process takes the mark as its name once it is ready for the signal. It is the only one that has it. */
  readonly wait = `python3 -c 'import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.execv(sys.executable, ["${this.mark}", "-Sc", "import signal; signal.sigwait([signal.SIGUSR1])"])'`;

  reached(): Promise<string> {
    return until('a command has reached its gate', () => this.holder());
  }

  /** Returns once the command has passed. */
  async open(): Promise<void> {
    process.kill(Number(await this.reached()), 'SIGUSR1');
    await until('a command has passed its gate', () => !this.holder());
  }

  private holder(): string | undefined {
    return readdirSync('/proc').find((pid) => /^\d+$/.test(pid) && commandLineOf(pid).startsWith(this.mark));
  }
}

export async function textOf(chunks: AsyncIterable<OutputChunk>): Promise<string> {
  let text = '';
  for await (const chunk of chunks) text += chunk.text;
  return text;
}

/** A client that shows `watch` each reply, and loses it if that returns 'lose'. */
export async function watchedClient(
  t,
  node: TestNode,
  watch: (operation: string, request: Uint8Array) => 'lose' | void,
): Promise<Client> {
  const { url, token } = node.file;
  const nats = await NatsTransport.open({ servers: url, token, inboxPrefix: inboxPrefix('default') });
  async function request(subject: string, data: Uint8Array, timeoutMs: number): Promise<Uint8Array> {
    const reply = await nats.request(subject, data, timeoutMs);
    if (watch(subject.split('.').at(-1), data) === 'lose') throw new NoReply('timeout');
    return reply;
  }
  const client = createClient({
    transport: { request },
    clock: systemClock,
    random: systemRandom,
    close: () => nats.close(),
  });
  t.teardown(() => client.close());
  return client;
}
