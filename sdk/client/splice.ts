// Joins a socket of this machine to a connection into a sandbox.
import type { Socket } from 'node:net';
import type { Connection } from './connection.js';

async function inward(socket: Socket, connection: Connection): Promise<void> {
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) await connection.write(chunk);
  await connection.end();
}

async function outward(connection: Connection, socket: Socket): Promise<void> {
  for await (const data of connection) {
    await new Promise<void>((resolve, reject) =>
      socket.write(data, (error) => (error ? reject(error) : resolve())),
    );
  }
  await new Promise<void>((resolve) => socket.end(resolve));
}

/** An error in place of an end, so that the peer cannot take part of a stream for the whole. */
export function reset(socket: Socket): void {
  if (socket.destroyed) return;
  // Node cannot reset a socket whose own end is on its way.
  if (socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}

/**
 * Carries bytes and half-closes both ways, each no faster than its reader, and then closes both. If either side
 * breaks, it resets the other and rejects. `socket` must allow half-open connections.
 */
export async function splice(socket: Socket, connection: Connection): Promise<void> {
  const sending = inward(socket, connection);
  const receiving = outward(connection, socket);
  const broken = new Promise<never>((_, reject) => {
    socket.on('error', reject);
    socket.on('close', () => {
      if (!socket.readableEnded || !socket.writableFinished) reject(new Error('The socket was closed.'));
    });
  });
  // A server may answer and close without reading all of a request. Its answer still has to arrive.
  const sent = sending.catch(async (error: unknown) => {
    await receiving;
    throw error;
  });
  try {
    await Promise.race([Promise.all([sent, receiving]), broken]);
    await connection.close();
  } catch (error) {
    reset(socket);
    await connection.close({ reset: true });
    throw error;
  }
}
