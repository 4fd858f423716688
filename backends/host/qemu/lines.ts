import type { Socket } from 'node:net';

/** Closes the socket if a line is too long, or if `receive` throws. Errors show only as its closing. */
export function onLines(socket: Socket, charsMax: number, receive: (line: string) => void): void {
  let rest = '';
  socket.on('error', () => {});
  socket.setEncoding('utf8').on('data', (text: string) => {
    const lines = (rest + text).split('\n');
    rest = lines.pop()!;
    try {
      for (const line of lines) if (line.trim() !== '') receive(line);
    } catch {
      socket.destroy();
    }
    if (rest.length > charsMax) socket.destroy();
  });
}
