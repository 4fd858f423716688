import { createHash, randomBytes, randomUUID } from 'node:crypto';
import type { PortAnswer } from '../../actors/ports/connections.js';
import { PORT_LIMITS } from '../../actors/protocol/ports.js';
import { exec, MiB, until, type Driver, type Group, type Site } from './driver.js';
import { FLOOD_BYTES, PORT_SERVER, PORTS } from './port-server.js';

const WAIT_MS = 10_000;
const md5 = (data: Uint8Array): string => createHash('md5').update(data).digest('hex');

/** One connection, driven as a caller's SDK would. */
export class Line {
  readonly connection = randomUUID();
  sent = 0;
  received = 0;

  constructor(private readonly box: Driver) {}

  call(call: object): Promise<PortAnswer> {
    return this.box.guest.port({ connection: this.connection, waitMs: WAIT_MS, ...call } as never);
  }

  async open(port: number): Promise<PortAnswer> {
    for (;;) {
      const answer = await this.call({ kind: 'open', port });
      if (answer.status !== 'connecting') return answer;
    }
  }

  /** One request. Gives how many bytes were taken. */
  async offer(data: Uint8Array, more: object = {}): Promise<number> {
    const piece = data.subarray(0, PORT_LIMITS.pieceBytes);
    const before = this.sent;
    const answer = await this.call({ kind: 'write', offset: before, data: piece, end: false, ...more });
    if (answer.status !== 'open') throw new Error(`a write met ${answer.status}`);
    return (this.sent = answer.sentBytes) - before;
  }

  async send(data: string | Uint8Array): Promise<void> {
    for (let rest = Buffer.from(data); rest.length > 0;) rest = rest.subarray(await this.offer(rest));
  }

  end(): Promise<number> {
    return this.offer(new Uint8Array(), { end: true });
  }

  /** Reads to the end, or until it has `sizeBytes`. */
  async take(sizeBytes = Infinity): Promise<{ data: Buffer; text: string; status: string }> {
    const pieces: Uint8Array[] = [];
    for (const start = this.received; ;) {
      const { status, data: piece } = await this.call({ kind: 'read', offset: this.received });
      pieces.push(piece);
      this.received += piece.length;
      if (status === 'open' && this.received - start < sizeBytes) continue;
      const data = Buffer.concat(pieces);
      return { data, text: data.subarray(0, 100).toString(), status };
    }
  }

  close(reset = false): Promise<PortAnswer> {
    return this.call({ kind: 'close', reset });
  }
}

export async function portRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t);
  const server = box.start(exec(['python3', '-c', PORT_SERVER])).number;
  const hasSix = (await box.printed(server, '\n')).includes('ready6');
  const connect = async (port: number): Promise<Line> => {
    const line = new Line(box);
    const { status } = await line.open(port);
    if (status !== 'open') throw new Error(`port ${port} is ${status}`);
    return line;
  };

  await t.test('a server is reached on 127.0.0.1, 0.0.0.0 or ::1, and answers a half-close', async (t) => {
    if (!hasSix) t.pass('::1', { skip: "the sandbox's kernel has no IPv6" });
    for (const port of [PORTS.loopback, PORTS.everywhere, ...(hasSix ? [PORTS.six] : [])]) {
      const line = await connect(port);
      await line.send('hello');
      await line.end();
      t.has(await line.take(), { text: 'hellobye', status: 'ended' }, `port ${port}`);
      await line.close();
    }
    t.has(await new Line(box).open(PORTS.closed), { status: 'refused', errno: 'ECONNREFUSED' });
  });

  await t.test('a request that comes twice repeats nothing, even after a close', async (t) => {
    const line = await connect(PORTS.loopback);
    const write = (offset: number, text: string): Promise<PortAnswer> =>
      line.call({ kind: 'write', offset, data: Buffer.from(text), end: false });
    await write(0, 'abc');
    await line.open(PORTS.loopback);
    await write(0, 'abc');
    await write(1, 'bcd');
    t.has(await write(9, 'gap'), { sentBytes: 4 });
    line.sent = 4;
    await line.end();
    const first = await line.call({ kind: 'read', offset: 0 });
    t.ok('abcdbye'.startsWith(first.data.toString()) && first.data.length > 0);
    t.has(await line.take(), { text: 'abcdbye' }, 'a read whose answer was lost takes nothing');
    await line.close();
    t.has(await line.open(PORTS.loopback), { status: 'unknown' });
    t.has(await write(0, 'abc'), { status: 'unknown' });
  });

  await t.test('a reset is told from an end, in both directions', async (t) => {
    const line = await connect(PORTS.reset);
    await line.send('x');
    t.has(await line.take(), { text: 'half', status: 'reset' });
    t.has(await line.take(), { status: 'reset' }, 'each time');
    await line.close();
    for (const [reset, fate] of [[false, 'end'] as const, [true, 'reset'] as const]) {
      await (await connect(PORTS.fate)).close(reset);
      await until('the server has seen it', () => box.holds('test -s /tmp/fate'));
      t.equal(await box.text('cat /tmp/fate; rm /tmp/fate'), fate);
    }
  });

  await t.test('a side that does not read holds the other up, and loses nothing', async (t) => {
    const [upward, downward] = [await connect(PORTS.digest), await connect(PORTS.flood)];
    const data = randomBytes(16 * MiB);
    while (upward.sent < data.length && (await upward.offer(data.subarray(upward.sent), { waitMs: 50 })) > 0);
    t.ok(upward.sent < 8 * MiB, `the sandbox took ${upward.sent} bytes`);
    t.notOk(await box.holds('test -e /tmp/flooded'));
    await box.text('touch /tmp/drink');
    const [flood] = await Promise.all([downward.take(), upward.send(data.subarray(upward.sent))]);
    await upward.end();
    t.equal((await upward.take()).text, md5(data));
    t.equal(md5(flood.data), md5(Buffer.alloc(FLOOD_BYTES, Buffer.from([...Array(251).keys()]))));
    await Promise.all([upward.close(), downward.close()]);
  });

  await t.test('connections stop at their limit, and do not mix', async (t) => {
    const many = Array.from({ length: PORT_LIMITS.connections });
    const lines = await Promise.all(many.map(() => connect(PORTS.loopback)));
    t.has(await new Line(box).open(PORTS.loopback), { status: 'full' });
    const echoes = lines.map(async (line) => {
      const [{ text }] = await Promise.all([line.take(line.connection.length), line.send(line.connection)]);
      await line.close();
      return text;
    });
    t.same(
      await Promise.all(echoes),
      lines.map((line) => line.connection),
    );
    await (await connect(PORTS.loopback)).close();
  });

  await t.test('a connection outlasts a pause and a daemon', async (t) => {
    const line = await connect(PORTS.loopback);
    await line.send('one ');
    await site.backend.freeze(box.placement.id);
    await site.backend.reclaim(box.placement.id, 'memory');
    await site.backend.thaw(box.placement.id, false);
    await line.send('two ');
    await site.adopt(box, [server]);
    await line.end();
    t.has(await line.take(), { text: 'one two bye', status: 'ended' });
  });
}
