import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import { PlatformError } from '../index.js';
import { ending, exited, INFO, running, Script } from '../testing/scripted.js';

t.test('a fast step takes one round trip, to the owner', async (t) => {
  const [script, box] = await Script.open();
  const result = await script.serve((sent) => sent.reply(exited(1, 'hi')), box.exec('echo hi'));
  t.match(result, { ok: true, stdout: 'hi', stdoutRaw: Buffer.from('hi'), replayed: false });
  t.match(script.sent, [{ target: 'n1', timeoutMs: 4000, body: { position: 1, waitMs: 1000 } }]);
  t.equal(script.sent.length, 1);
});

t.test('a slow step is waited for by number, with waits that double up to 10 s', async (t) => {
  const [script, box] = await Script.open();
  const result = await script.serve((sent) => {
    script.nowMs += sent.body.waitMs;
    sent.reply(script.sent.length < 8 ? running(7, sent.operation === 'step') : exited(7));
  }, box.exec('make'));
  const waits = script.sent.slice(1);
  t.same(
    waits.map(({ body }) => body.waitMs),
    [1000, 2000, 4000, 8000, 10_000, 10_000, 10_000],
  );
  t.ok(
    waits.every(
      ({ operation, body, timeoutMs }) =>
        operation === 'wait' && body.step === 7 && timeoutMs === body.waitMs + 3000,
    ),
  );
  t.ok(result.replayed, 'as the reply to the step said');
  t.ok(script.nowMs > 10_000, 'a command may run for longer than retryForMs');
});

t.test('a node that answers "running" at once is not asked in a tight loop', async (t) => {
  const [script, box] = await Script.open();
  await script.serve((sent) => sent.reply(script.nowMs < 10_000 ? running(1) : exited(1)), box.exec('make'));
  t.ok(script.sent.length < 30);
});

t.test('a silent owner is looked up again, and a first "moved" costs no delay', async (t) => {
  const [script, box] = await Script.open();
  const result = box.exec('x');
  (await script.next()).lose();
  (await script.next()).refuse('moved', { node: 'n2' });
  (await script.next()).reply(exited(1));
  await result;
  const [first, second, third] = script.sent;
  t.same(
    script.sent.map(({ target }) => target),
    ['n1', 'any', 'n2'],
  );
  t.equal(third.atMs, second.atMs);
  t.same([second.body, third.body], [first.body, first.body], 'the same request each time');
  t.equal(box.node, 'n2');
});

t.test('once any node answers for an ended sandbox, its dead owner is left alone', async (t) => {
  const [script, box] = await Script.open();
  const server = (sent) => (sent.target === 'n1' ? sent.lose() : sent.reply(exited(1)));
  await script.serve(server, box.exec('a'));
  await script.serve(server, box.exec('b'));
  t.same(
    script.sent.map(({ target }) => target),
    ['n1', 'any', 'any'],
  );
});

t.test('an owner that is cut off from the journal does not hide that the sandbox is lost', async (t) => {
  const [script, box] = await Script.open();
  const server = (sent) => sent.refuse(sent.target === 'n1' ? 'unavailable' : 'lost');
  t.match(await script.serve(server, box.exec('a')), { code: 'lost', blame: 'platform' });
});

t.test('retries back off to a second, and end in a platform error that is never "moved"', async (t) => {
  const [script, box] = await Script.open();
  const error = await script.serve((sent) => sent.refuse('moved', { node: 'n1' }), box.exec('x'));
  t.ok(error instanceof PlatformError);
  t.match(error, { code: 'unavailable', retryable: true, message: /Gave up after 10 s/ });
  const gaps = script.sent.slice(1).map((sent, index) => sent.atMs - script.sent[index].atMs);
  t.ok(Math.max(...gaps) <= 1000 && gaps.length < 25);
  t.equal(script.nowMs, 10_000);
});

t.test('a step waits out overload for as long as the node asks; an open does not', async (t) => {
  for (const code of ['overloaded', 'store-full'] as const) {
    const [script, box] = await Script.open();
    const result = box.exec('x');
    (await script.next()).refuse(code, { retryAfterMs: 5000 });
    const again = await script.next();
    t.ok(again.atMs >= 5000);
    again.reply(exited(1));
    t.ok((await result).ok);
    const error = await script.serve((sent) => sent.refuse(code), script.client.sandbox());
    t.match(error, { code, retryable: true });
    t.equal(script.sent.length, 3);
  }
});

t.test('unknown reply fields and codes are accepted, and unreadable replies are retried', async (t) => {
  const [script, box] = await Script.open();
  const result = box.exec('x');
  for (const junk of [Buffer.from([0xc1, 0x92]), Buffer.alloc(0), encode(7), encode({})]) {
    (await script.next()).settle(junk);
  }
  (await script.next()).reply({ ...exited(1), novelty: 1 });
  t.ok((await result).ok);
  const error = { code: 'novel', blame: 'workload', retryable: false, message: 'New.', novelty: 1 };
  const thrown = await script.serve((sent) => sent.settle(encode({ error })), box.exec('x'));
  t.match(thrown, { name: 'WorkloadError', code: 'novel', message: 'New.' });
});

t.test('a credential without the right is not retried', async (t) => {
  const [script, box] = await Script.open();
  t.match(await script.serve((sent) => sent.lose('denied'), box.exec('x')), { code: 'denied' });
  t.equal(script.sent.length, 1);
});

t.test('close rejects what is in flight, pausing, queued or called later, and leaves no timer', async (t) => {
  let releases = 0;
  const [script, box] = await Script.open({ close: () => void releases++ });
  const calls = [box.exec('in flight', { key: 'k' }), box.exec('pausing'), box.exec('queued')].map(ending);
  await script.next();
  (await script.next()).lose();
  t.notOk(await script.isQuiet());
  await Promise.all([script.client.close(), script.client.close()]);
  const errors = await Promise.all([...calls, ending(box.exec('later')), ending(script.client.status())]);
  t.same(
    errors.map(({ code }) => code),
    Array(5).fill('closed'),
  );
  t.ok(await script.isQuiet());
  t.equal(releases, 1);
});

t.test('a pending open goes to the node that was named, or to any if that is silent', async (t) => {
  const script = new Script();
  const opening = script.client.sandbox({ name: 'box' });
  (await script.next()).reply({ status: 'pending', node: 'n2' });
  (await script.next()).lose();
  (await script.next()).reply({ status: 'open', sandbox: INFO, resumed: true });
  t.match(await opening, { name: 'box', resumed: true, node: 'n1' });
  t.same(
    script.sent.map(({ target }) => target),
    ['any', 'n2', 'any'],
  );
  t.equal(new Set(script.sent.map(({ body }) => JSON.stringify(body))).size, 1);
});

t.test('an open that is repeated after a retryable failure keeps its token', async (t) => {
  const script = new Script();
  const tokenOf = async (server, options = {}) => {
    await script.serve(server, script.client.sandbox({ name: 'box', ...options }));
    return script.sent.at(-1).body.token;
  };
  const open = (sent) => sent.reply({ status: 'open', sandbox: INFO, resumed: false });
  const first = await tokenOf((sent) => sent.lose());
  t.equal(await tokenOf((sent) => sent.refuse('overloaded')), first);
  t.equal(await tokenOf(open), first);
  const second = await tokenOf((sent) => sent.lose());
  t.not(second, first, 'an open after a success is a new worker');
  t.not(await tokenOf(open, { ifExists: 'restart' }), second, 'and so is one that asks for something else');
});

t.test('an unnamed sandbox whose opening is abandoned is stopped', async (t) => {
  const script = new Script();
  const controller = new AbortController();
  const opening = ending(script.client.sandbox({ signal: controller.signal }));
  const open = await script.next();
  controller.abort();
  t.match(await opening, { name: 'AbortError' });
  open.reply({ status: 'open', sandbox: INFO, resumed: false });
  t.match(await script.next(), { operation: 'stop', body: { name: open.body.name, token: open.body.token } });
});

t.test('leaving a scope stops an unnamed sandbox, and only lets go of a named one', async (t) => {
  const script = new Script();
  const scope = async (name?: string) => {
    await using box = await script.client.sandbox({ name });
    return box.id;
  };
  const server = (sent) => sent.reply({ status: 'open', sandbox: INFO, resumed: false });
  await script.serve(server, scope('box'));
  await script.serve(server, scope());
  t.same(
    script.sent.map(({ operation }) => operation),
    ['open', 'open', 'stop'],
  );
  t.match(script.sent[2], { target: 'any', body: { id: 'id1', token: script.sent[1].body.token } });
});

t.test('drain goes to its node and no other, and an unknown node is refused at once', async (t) => {
  const script = new Script();
  const server = (sent) => {
    if (sent.operation === 'status') sent.reply({ nodes: [{ node: 'n1' }] });
    else if (script.sent.length < 6) sent.lose();
    else sent.reply({ sandboxes: 3 });
  };
  t.same(await script.serve(server, script.client.drain('n1', { undo: true })), { sandboxes: 3 });
  t.ok(script.sent.slice(1).every(({ target, body }) => target === 'n1' && body.drain === false));
  t.match(await script.serve(server, script.client.drain('n9')), { code: 'not-found' });
});

t.test('list follows pages, and delete by labels has the node check them again', async (t) => {
  const script = new Script();
  const labels = { job: 'j' };
  const result = await script.serve(({ operation, body }) => {
    const sent = script.sent.at(-1);
    if (operation === 'delete') sent.reply({ deleted: body.name === 'a' });
    else
      sent.reply(
        body.after ? { sandboxes: [{ name: 'b' }], next: null } : { sandboxes: [{ name: 'a' }], next: 'p' },
      );
  }, script.client.delete({ labels }));
  t.same(result, { deleted: 1 });
  t.same(
    script.sent.slice(2).map(({ body }) => body),
    [
      { name: 'a', labels },
      { name: 'b', labels },
    ],
  );
});

t.test('stop by labels asks until none remain, and gives up if none ever stops', async (t) => {
  const script = new Script();
  const stop = (server) => script.serve(server, script.client.stop({ labels: { job: 'j' } }));
  t.same(await stop((sent) => sent.reply({ stopped: 2, remaining: 3 - script.sent.length })), { stopped: 6 });
  t.match(await stop((sent) => sent.reply({ stopped: 0, remaining: 1 })), { code: 'unavailable' });
});
