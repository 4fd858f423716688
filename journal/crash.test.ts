import fc from 'fast-check';
import t from 'tap';
import { ensureServer, stopServer } from './server/index.js';
import { allPages, freshKey, text } from './testing/samples.js';
import { openStore, startServer, until } from './testing/servers.js';

const ROUNDS = 4;
const WRITERS = 12;
const WRITES_A_ROUND = 600;
/** Large enough for the stream to span many of the server's files. */
const SIZES = fc.sample(fc.constantFrom(20, 300, 300, 5000, 40_000), { seed: 3, numRuns: 997 });

await t.test(
  'a server that is killed under load keeps every acknowledged entry, once and in order',
  async (t) => {
    let server = await startServer(t);
    const { journal } = await openStore(t, server);
    /** Entries are numbered from 0. Those before `purged` may be gone. */
    const writers = Array.from({ length: WRITERS }, () => ({
      key: freshKey(),
      head: 0,
      count: 0,
      purged: 0,
    }));
    let writes = 0;

    for (let round = 1; round <= ROUNDS; round++) {
      const { pid } = server;
      const endAt = writes + WRITES_A_ROUND;
      let stopping: Promise<void> | undefined;
      const failures = await Promise.allSettled(
        writers.map(async (writer) => {
          for (;;) {
            const data = Buffer.from(`${writer.count} `.padEnd(SIZES[writes % SIZES.length]));
            const sequence = await journal.append(writer.key, data, writer.head);
            if (sequence === 'conflict') return t.fail('a lone writer met a conflict');
            Object.assign(writer, { head: sequence, count: writer.count + 1 });
            // An orderly stop leaves index files that a later crash makes stale.
            if (++writes === endAt && round % 3 === 0) stopping = stopServer(server.folder);
            else if (writes === endAt) process.kill(pid, 'SIGKILL');
            if (writes % 151 === 0) {
              writer.purged = writer.count - 1;
              await journal.purge(writer.key, sequence);
            }
          }
        }),
      );
      if (writes < endAt) throw new Error('The writers stopped early.', { cause: failures[0] });
      await stopping;
      server = { ...server, ...(await ensureServer(server)) };
      await until('the node is connected again', () => journal.nodes());

      for (const writer of writers) {
        const entries = await allPages((after) => journal.read(writer.key, after));
        const kept = entries.map(({ data }) => parseInt(text(data), 10)).filter((at) => at >= writer.purged);
        // The append that was in flight may have landed.
        if (kept.at(-1) === writer.count)
          Object.assign(writer, { head: entries.at(-1)!.sequence, count: writer.count + 1 });
        t.same(
          kept,
          Array.from({ length: writer.count - writer.purged }, (_, at) => writer.purged + at),
        );
      }
    }
  },
);
