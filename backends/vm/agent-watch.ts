// Root in a full VM can end or stop the agent while the machine runs on. No step would ever end then.
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import type { InitClient } from '../guest/machine/init-client.js';
import type { Machine } from '../host/qemu/machine.js';
import { pidOf } from '../host/qemu/qemu-process.js';
import { awaitsDisk } from '../host/qemu/waiting.js';
import { Patience } from './patience.js';

const LOOK_MS = 1000;
const CLOSED_LOOKS = 3;
const PING_EVERY_LOOKS = 10;
/** Of the machine's own time. */
const SILENCE_MS = 120_000;

const chardevs = z.array(z.object({ label: z.string(), 'frontend-open': z.boolean() }));

export async function isAgentListening(machine: Machine): Promise<boolean> {
  const ports = chardevs.parse(await machine.qmp.call('query-chardev'));
  return ports.some((port) => port.label === 'control' && port['frontend-open']);
}

/** Until `init` is closed, ends the machine, as its own doing, if the agent goes. */
export function watchAgent(machine: Machine, init: InitClient): void {
  watch(machine, init).catch((err: unknown) =>
    machine.berth.site.logger.warn({ err }, 'cannot watch an agent'),
  );
}

async function watch(machine: Machine, init: InitClient): Promise<void> {
  const ping: { silence: Patience | null } = { silence: null };
  let closedLooks = 0;
  machine.on('changed', () => ping.silence?.skip()).on('resumed', () => ping.silence?.skip());
  for (let looks = 1; !init.isClosed && machine.state !== 'over'; looks++) {
    await delay(LOOK_MS, null, { ref: false });
    if (init.isClosed || machine.state !== 'running') continue;
    // A machine that is being saved, or has ended, gives no answer.
    const isRunning = (await machine.qmp.status().catch(() => null)) === 'running';
    if (!isRunning) continue;
    // For a moment after a wake, QEMU has yet to learn that the port is open.
    closedLooks = (await isAgentListening(machine).catch(() => true)) ? 0 : closedLooks + 1;
    if (closedLooks >= CLOSED_LOOKS)
      return machine.crash('it began to shut down, or ended the agent inside it');
    // The agent may be in a `sync` that the host's disk holds up, with every processor idle.
    if (ping.silence && awaitsDisk(pidOf(machine.berth.folder))) ping.silence.skip();
    if ((ping.silence?.spentMs() ?? 0) > SILENCE_MS)
      return machine.crash(`the agent inside it was kept from answering for ${SILENCE_MS / 1000} s`);
    if (ping.silence || looks % PING_EVERY_LOOKS !== 0) continue;
    ping.silence = new Patience(machine);
    void init
      .ask('ping')
      .catch(() => {})
      .then(() => (ping.silence = null));
  }
}
