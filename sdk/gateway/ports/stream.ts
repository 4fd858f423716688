import { Duplex } from 'node:stream';
import { hasCode } from '../../../actors/protocol/errors.js';
import type { Connection } from '../../client/connection.js';

/** A connection in the shape that Node's HTTP client takes for a socket. Destroying it closes the connection. */
export function streamOf(connection: Connection): Duplex {
  // A server may answer and close without reading all of a request. The reading side tells how that ended.
  const settle = (sending: Promise<void>, done: (error?: Error) => void): void =>
    void sending.then(
      () => done(),
      (error: Error) => done(hasCode(error, 'port-reset') ? undefined : error),
    );
  return new Duplex({
    // Bytes that were read ahead would be dropped by a later error.
    readableHighWaterMark: 0,
    writableHighWaterMark: 256 << 10,
    read() {
      connection.read().then(
        (data) => this.push(data.length > 0 ? data : null),
        (error: Error) => this.destroy(error),
      );
    },
    writev: (chunks, done) => settle(connection.write(Buffer.concat(chunks.map(({ chunk }) => chunk))), done),
    final: (done) => settle(connection.end(), done),
    destroy(error, done) {
      void connection.close({ reset: error !== null });
      done(error);
    },
  });
}
