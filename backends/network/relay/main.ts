// The relay: one process for a node's sandboxes that have a network. It is apart from the daemon, so that rules and
// connections outlast that. It listens in its working folder, and ends when it has neither a gate nor a daemon.
import { rmSync } from 'node:fs';
import { type Socket, createServer } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '../../../actors/protocol/errors.js';
import { onLines } from '../../host/qemu/lines.js';
import { socketFile } from '../../host/qemu/sockets.js';
import { LINE_CHARS_MAX, RELAY_SOCKET, type Message, type Request } from '../wire.js';
import { Gates } from './gates.js';

const SWEEP_MS = 5000;

const gates = new Gates();
let daemon: Socket | null = null;
let isGreeted = false;

const send = (socket: Socket | null, message: Message): void =>
  void socket?.write(`${JSON.stringify(message)}\n`);

async function serve(request: Request): Promise<unknown> {
  switch (request.name) {
    case 'hello':
      return gates.hello(request).finally(() => (isGreeted = true));
    case 'set':
      return gates.set(request);
    case 'refusals':
      return gates.report(request.id);
    case 'remove':
      return gates.remove(request.id);
    default:
      throw new Error('the relay is of an earlier release, and knows no such request');
  }
}

const server = createServer((socket) => {
  daemon?.destroy();
  daemon = socket;
  socket.on('close', () => daemon === socket && (daemon = null));
  onLines(socket, LINE_CHARS_MAX, (line) => {
    const request = JSON.parse(line) as Request;
    serve(request).then(
      (answer) => send(socket, { tag: request.tag, answer }),
      (error: unknown) => send(socket, { tag: request.tag, error: messageOf(error) }),
    );
  });
});
rmSync(socketFile(RELAY_SOCKET), { force: true });
server.listen(socketFile(RELAY_SOCKET), () => process.stdout.end('listening\n'));
process.stdout.on('error', () => {});

for (;;) {
  await delay(SWEEP_MS);
  if (!daemon && gates.isEmpty) process.exit(0);
  if (!isGreeted) continue;
  await gates
    .sweep(daemon ? (id, report) => send(daemon, { id, report }) : null)
    .catch((error: unknown) => console.error(error));
}
