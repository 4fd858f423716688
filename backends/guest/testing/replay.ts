import { on } from 'node:events';
import type { Socket } from 'node:net';

/** Sends a hello and, once that is answered, the other frames. Gives the whole frame of each reply, in that order. */
export async function replay(socket: Socket, frames: Buffer[]): Promise<Buffer[]> {
  const answers = new Map<number, Buffer>();
  let rest = Buffer.alloc(0);
  socket.write(frames[0]);
  for await (const [chunk] of on(socket, 'data')) {
    rest = Buffer.concat([rest, chunk]);
    while (rest.length >= 4 && rest.length >= 4 + rest.readUInt32LE()) {
      const size = 4 + rest.readUInt32LE();
      answers.set(rest.readUInt32LE(4), rest.subarray(0, size));
      rest = rest.subarray(size);
      if (answers.size === 1) socket.write(Buffer.concat(frames.slice(1)));
    }
    if (answers.size === frames.length) break;
  }
  socket.destroy();
  return frames.map((frame) => answers.get(frame.readUInt32LE(4))!);
}
