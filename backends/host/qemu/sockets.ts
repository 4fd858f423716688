// A socket's address holds 107 bytes. Going through the open folder takes the home's length out of it.
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { type Socket, connect } from 'node:net';

export async function withShortPath<T>(folder: string, work: (path: string) => Promise<T>): Promise<T> {
  const descriptor = openSync(folder, 'r');
  try {
    return await work(`/proc/self/fd/${descriptor}`);
  } finally {
    closeSync(descriptor);
  }
}

export const socketFile = (name: string): string => `${name}.socket`;

export function dialIn(folder: string, name: string): Promise<Socket> {
  return withShortPath(folder, async (path) => {
    const socket = connect(`${path}/${socketFile(name)}`);
    await once(socket, 'connect');
    return socket;
  });
}
