// The real rollouts that the page's tests look at.
import { deflateSync, gzipSync } from 'node:zlib';
import type { Client } from '../../../sdk/index.js';

export const HOSTILE_NAME = '<img src=x onerror=alert(1)>\u202egpj&step=1#/..';
const HOSTILE_OUTPUT = [
  '<script>alert(1)</script><a href="/x">link</a>',
  '\x1b]8;;javascript:alert(1)\x07click\x1b]8;;\x07',
  'rm -rf\rharmless \x1b[2J\x1b[8mconcealed\x1b[0m \u202egpj.exe\u200b',
  '\x1b[38;2;244;245;248mfaint\x1b[0m \x1b[\nunswallowed',
].join('\n');

/** A black picture. */
export function png(width: number, height: number): Buffer {
  const number = (value: number): Buffer => Buffer.from(value.toString(16).padStart(8, '0'), 'hex');
  // Early releases of Node 20 have no crc32, but a gzip stream ends with one.
  const checksum = (body: Buffer): Buffer => gzipSync(body).subarray(-8, -4).reverse();
  const chunk = (type: string, ...data: Buffer[]): Buffer => {
    const body = Buffer.concat([Buffer.from(type), ...data]);
    return Buffer.concat([number(body.length - type.length), body, checksum(body)]);
  };
  return Buffer.concat([
    Buffer.from('89504e470d0a1a0a', 'hex'),
    chunk('IHDR', number(width), number(height), Buffer.from([8, 0, 0, 0, 0])),
    chunk('IDAT', deflateSync(Buffer.alloc((width + 1) * height))),
    chunk('IEND'),
  ]);
}

async function sample(client: Client, group: string, index: number): Promise<void> {
  const name = `run/${group}/${index}`;
  const box = await client.sandbox({ name, labels: { job: 'run', group } });
  await box.exec(String.raw`printf '\033[31mred\033[0m plain\n'`);
  const action = await box.remember('turn', () => (index === 0 ? 'true' : 'cat tests/answer'));
  const { ok } = await box.exec(action);
  if (group === 'odd') await client.fault(name, 'lost');
  else await box.stop();
  await client.annotate(name, { reward: ok && group !== 'odd' ? 1 : 0 });
}

async function hostile(client: Client): Promise<void> {
  const box = await client.sandbox({
    name: HOSTILE_NAME,
    labels: { job: HOSTILE_NAME, [HOSTILE_NAME]: '<b>' },
  });
  await box.exec('cat', { stdin: HOSTILE_OUTPUT });
  await box.files.write('/tmp/real.png', png(64, 48));
  await box.files.write('/tmp/false.png', '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>');
  await box.exec('seq 100000', { outputBytesMax: 100_000 });
  await box.stop();
}

async function family(client: Client): Promise<void> {
  const root = await client.sandbox({ name: 'root' });
  const [, second] = await root.fork(2, { names: ['first', 'second'] });
  await second!.fork(1, { names: ['grandchild'] });
}

export async function runRollouts(client: Client): Promise<void> {
  const samples = ['usual', 'odd'].flatMap((group) => [0, 1].map((index) => sample(client, group, index)));
  await Promise.all([...samples, hostile(client), family(client)]);
}
