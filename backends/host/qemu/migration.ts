// Moves a stopped machine's state to a file and back. Memory that has a base is no part of it.
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { chmod, rm } from 'node:fs/promises';
import { type Socket, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Qmp } from './qmp.js';
import { withShortPath } from './sockets.js';

/** A folder of the machine's, which QEMU sees read-only at /vm/outlet. */
export const OUTLET = 'outlet';
const SOCKET = 'state';

const CAPABILITIES = ['events', 'x-ignore-shared'].map((capability) => ({ capability, state: true }));

async function migrate(qmp: Qmp, command: string, uri: string): Promise<void> {
  await qmp.call('migrate-set-capabilities', { capabilities: CAPABILITIES });
  let stopListening = (): void => {};
  const ended = new Promise<unknown>((resolve) => {
    stopListening = qmp.listen((event, { status }) => {
      if (event === 'MIGRATION' && ['completed', 'failed', 'cancelled'].includes(String(status)))
        resolve(status);
    });
    void qmp.closed.then(() => resolve('broke off'));
  });
  try {
    await qmp.call(command, { uri });
    const status = await ended;
    if (status !== 'completed') throw new Error(`the transfer of the machine's state ${String(status)}`);
  } finally {
    stopListening();
  }
}

export function loadState(qmp: Qmp, descriptor: number): Promise<void> {
  return migrate(qmp, 'migrate-incoming', `fd:${descriptor}`);
}

async function store(socket: Socket, file: string, bytesMax: number): Promise<void> {
  socket.on('data', () => socket.bytesRead > bytesMax && socket.destroy(new Error('the state is too large')));
  await pipeline(socket, createWriteStream(file, { mode: 0o600, flush: true }));
}

export async function saveState(qmp: Qmp, folder: string, file: string, bytesMax: number): Promise<void> {
  await qmp.call('migrate-set-parameters', { 'max-bandwidth': 2 ** 40 });
  await withShortPath(join(folder, OUTLET), async (outlet) => {
    const address = join(outlet, SOCKET);
    await rm(address, { force: true });
    const server = createServer({ pauseOnConnect: true });
    server.maxConnections = 1;
    try {
      await once(server.listen(address), 'listening');
      await chmod(address, 0o666);
      const stored = once(server, 'connection').then(([socket]) => store(socket as Socket, file, bytesMax));
      await Promise.all([stored, migrate(qmp, 'migrate', `unix:/vm/${OUTLET}/${SOCKET}`)]);
    } finally {
      server.close();
    }
  });
}
