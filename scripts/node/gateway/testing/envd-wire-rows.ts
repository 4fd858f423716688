// What E2B's packages do not show by themselves: keep-alives, tags, our side of a time-out, and bad requests.
import { gzipSync } from 'node:zlib';
import { Sandbox } from 'e2b';
import type { Test } from 'tap';
import { framed, told, wireTo, type Body } from './envd-wire.js';
import { client, http } from './shared-node.js';

export async function envdWireRows(t: Test): Promise<void> {
  const box = await Sandbox.create({ timeoutMs: 3_600_000, requestTimeoutMs: 600_000 });
  const { post, call } = wireTo(box);
  const stream = (method: string, body: Body, headers = {}): Promise<Response> =>
    post(`${http}/${method}`, 'application/connect+json', body, headers);

  await t.test('a silent command has keep-alives, and is found by its tag', async (t) => {
    const start = framed({ process: { cmd: 'sleep', args: ['1000'] }, tag: 'a/tag' });
    const { body } = await stream('process.Process/Start', start, { 'keepalive-ping-interval': '1' });
    let [text, signalled] = ['', false];
    for await (const piece of body!) {
      text += Buffer.from(piece).toString('latin1');
      if (signalled || !text.includes('{"event":{"keepalive":{}}}')) continue;
      signalled = true;
      t.match(await call(http, 'process.Process/List', {}), { processes: [{ tag: 'a/tag' }] });
      await call(http, 'process.Process/SendSignal', { process: { tag: 'a/tag' }, signal: 'SIGNAL_SIGTERM' });
    }
    t.match(text, /"exitCode":-1.*"signal: terminated".*\{\}$/s);
  });

  await t.test('a time-out kills the command, and is no exit code', async (t) => {
    const start = framed({ process: { cmd: 'sleep', args: ['1000'] } });
    const text = await told(stream('process.Process/Start', start, { 'connect-timeout-ms': '300' }));
    // A starved node says that it was.
    t.match(text, /deadline_exceeded|stalled, blame platform/);
    t.notMatch(text, 'exitCode');
    t.same(await call(http, 'process.Process/List', {}), { processes: [] });
  });

  await t.test('bad calls are refused, and run nothing', async (t) => {
    const count = async (): Promise<number> => (await client.trajectory(box.sandboxId)).sandbox.stepCount;
    const before = await count();
    const [START, good] = ['process.Process/Start', { process: { cmd: 'true' } }];
    const unary = (method: string, body: string): Promise<Response> =>
      post(`${http}/${method}`, 'application/json', body);
    const upload = (query: string, type: string, body: Body, headers = {}): Promise<Response> =>
      post(`${http}/files?${query}`, type, body, headers);
    const [OCTETS, FORM, GZIP] = [
      'application/octet-stream',
      'multipart/form-data; boundary=b',
      { 'content-encoding': 'gzip' },
    ];
    const part = '--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/cut"\r\n\r\nhalf';
    const cases: [() => Promise<Response>, RegExp][] = [
      [() => stream(START, framed(good), { 'x-access-token': 'wrong' }), /unauthenticated/],
      [() => stream(START, framed(good), { 'e2b-sandbox-id': 'another' }), /unauthenticated/],
      [() => stream(START, framed(good, 2 ** 31)), /invalid_argument.*at most 16777216 bytes/],
      [() => stream(START, framed({ process: { cmd: 'a', args: Array(2e5).fill(1) } })), /100000 values/],
      [() => stream(START, framed(good, 100)), /invalid_argument.*middle of a frame/],
      [() => stream(START, Buffer.concat([framed(good), framed(good)])), /exactly one message/],
      [() => stream(START, framed({ process: { cmd: 'a\0b' } })), /invalid_argument.*NUL/],
      [() => stream(START, framed(good), { 'connect-timeout-ms': 'soon' }), /^400 .*connect-timeout-ms/],
      [() => post(`${http}/${START}`, 'application/connect+proto', ''), /^415 .*unimplemented/],
      [() => unary('process.Process/Dance', '{}'), /"unimplemented"/],
      [() => unary('process.Process/SendSignal', '{"process":{}}'), /^400 .*pid or a tag/],
      [() => unary('filesystem.Filesystem/Stat', '{'), /^400 .*invalid_argument.*not JSON/],
      [() => unary('filesystem.Filesystem/Remove', '{}'), /^400 .*path/],
      [() => upload('', OCTETS, 'x'), /^400 .*Name the file/],
      [() => upload('path=/tmp/cut', 'text/plain', 'x'), /^400 .*multipart/],
      [
        () => upload('path=/tmp/cut', OCTETS, gzipSync('whole').subarray(0, -6), GZIP),
        /^400 .*gzip is malformed/,
      ],
      [() => upload('path=/tmp/cut', OCTETS, 'x', { 'x-metadata-a': 'x'.repeat(3000) }), /^400 .*metadata/],
      [() => upload('', FORM, part), /^400 .*form is malformed/],
      [() => upload('', FORM, 'no boundary'), /^400 /],
      [() => upload('', 'multipart/form-data', part), /^400 .*form is malformed/],
    ];
    for (const [send, expected] of cases) t.match(await told(send()), expected, String(expected));
    t.equal(await count(), before);
  });
}
