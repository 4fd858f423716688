// Connections to a sandbox's ports, on the simulated guest's echo.
import t from 'tap';
import { PORT_LIMITS } from '../../actors/protocol/ports.js';
import type { Connection } from '../../sdk/index.js';
import { codeOf, race } from '../testing/race.js';
import { ECHO_PORT, openConnections } from '../world/ports.js';

async function textOf(connection: Connection): Promise<string> {
  let text = '';
  for await (const data of connection) text += Buffer.from(data).toString();
  return text;
}

async function echo(connection: Connection, text: string): Promise<string> {
  await connection.write(text);
  return Buffer.from(await connection.read()).toString();
}

await t.test('every byte arrives once and in order, however often the daemon dies', (t) =>
  race(t, {}, async (stage, worker) => {
    const [machine] = stage.machines;
    const box = await worker('w1').sandbox({ name: 'r1' });
    const connection = await box.ports.connect(ECHO_PORT);
    const sent = Array.from({ length: 20_000 }, (_, index) => index).join();
    let kills = 0;
    const writing = Promise.all([connection.write(sent), connection.end()]);
    let heard = '';
    for await (const data of connection) {
      heard += Buffer.from(data).toString();
      if (heard.length < 5000 * (kills + 1)) continue;
      // So that the kills fall at different points of a request's way.
      void stage.pause(0.07 * kills++).then(() => {
        stage.cluster.killDaemon(machine);
        stage.ensureDaemon(machine);
      });
    }
    await writing;
    t.ok(heard === sent && kills > 20);
    await connection.close();
  }),
);

await t.test('an open connection keeps a sandbox from idling, and its own lease going', (t) =>
  race(t, {}, async (stage, worker) => {
    const client = worker('w1');
    const box = await client.sandbox({ name: 'r1', idleTimeoutMs: 30_000 });
    const connection = await box.ports.connect(ECHO_PORT);
    await stage.pause(5 * PORT_LIMITS.leaseMs);
    t.equal(await echo(connection, 'still'), 'still');
    await connection.close();
    await stage.pause(60_000);
    t.equal(await codeOf(box.ports.connect(ECHO_PORT)), 'expired');
  }),
);

await t.test('reading leaves a sandbox paused; writing or connecting wakes it', (t) =>
  race(t, {}, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const connection = await box.ports.connect(ECHO_PORT);
    const heard = textOf(connection);
    stage.facts.permit('r1', 'paused');
    await box.pause();
    await stage.pause(5 * PORT_LIMITS.leaseMs);
    t.equal(stage.rests.isPaused(box.id), true);
    await connection.write('up');
    await connection.end();
    t.equal(await heard, 'up');
    await box.pause();
    await (await box.ports.connect(ECHO_PORT)).close();
    t.equal(stage.rests.isPaused(box.id), false);
    await connection.close();
  }),
);

await t.test('past the limit a connection waits its turn, and a worker that was replaced is refused', (t) =>
  race(t, {}, async (stage, worker) => {
    const client = worker('w1');
    const box = await client.sandbox({ name: 'r1' });
    const many = Array.from({ length: PORT_LIMITS.connections }, () => box.ports.connect(ECHO_PORT));
    const [first, second] = await Promise.all(many);
    const late = box.ports.connect(ECHO_PORT);
    t.equal(await Promise.race([late, stage.pause(20_000).then(() => 'waits')]), 'waits');
    await first.close();
    t.equal(await echo(await late, 'late'), 'late');

    await worker('w2').sandbox({ name: 'r1' });
    t.equal(await codeOf(second.write('stale')), 'superseded');
    t.equal(await codeOf(box.ports.connect(ECHO_PORT)), 'superseded');
    await stage.pause(2 * PORT_LIMITS.leaseMs);
    t.equal(openConnections(stage.machines[0].boxes.get(box.id)), 0, 'and its connections lapse');
  }),
);

await t.test('a scan of ports cannot fill the journal', (t) =>
  race(t, {}, async (_, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const codes = new Set();
    for (let port = 1; port <= PORT_LIMITS.numbers; port++)
      codes.add(await codeOf(box.ports.connect(100 + port)));
    t.same([...codes], ['port-closed']);
    t.equal(await codeOf(box.ports.connect(ECHO_PORT)), 'quota');
    t.equal(await codeOf(box.ports.connect(101)), 'port-closed');
  }),
);
