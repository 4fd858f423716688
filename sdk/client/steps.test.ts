import { getEventListeners } from 'node:events';
import fc from 'fast-check';
import t from 'tap';
import { encode, sha256 } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { done, ending, exited, INFO, running, Script, type Sent } from '../testing/scripted.js';

const silence = (sent: Sent) => sent.lose();
const finish = (sent: Sent) => sent.reply(exited(sent.body.position ?? 1));

/** "position:command" for each step that was sent, with repeats in a row left out. */
function offered(script: Script): string[] {
  return script.sent
    .filter(({ operation }) => operation === 'step')
    .map(({ body }) => `${body.position ?? body.key}:${body.action.command}`)
    .filter((text, index, all) => text !== all[index - 1]);
}

t.test('the next step waits for the acceptance of the one before, not for its end', async (t) => {
  const [script, box] = await Script.open();
  const slow = box.exec('slow');
  await script.next();
  const quick = box.exec('quick');
  const probe = await script.next();
  t.match(probe.body, { position: 1, waitMs: 0 });
  t.ok(await script.isQuiet());
  probe.reply(running(1));
  const both = [await script.next(), await script.next()];
  both.find(({ body }) => body.position === 2).reply(exited(2, 'second'));
  t.equal((await quick).stdout, 'second');
  both.find(({ operation }) => operation === 'wait').reply(exited(1, 'first'));
  t.equal((await slow).stdout, 'first');
});

t.test('refused, invalid and keyed steps take no position; a recorded error does', async (t) => {
  const [script, box] = await Script.open();
  await script.serve((sent) => sent.refuse('quota'), box.exec('a'));
  await script.serve(finish, box.exec('b', { timeoutMs: -1 }));
  await script.serve(finish, box.exec('c', { key: 'k' }));
  const failed = { ...done(1, null), error: errorData('cannot-start', 'No.') };
  t.match(await script.serve((sent) => sent.reply(failed), box.exec('d')), { blame: 'workload' });
  await script.serve(finish, box.exec('d'));
  t.same(offered(script), ['1:a', 'k:c', '1:d', '2:d']);
});

t.test('a step in doubt is settled before a different one is sent', async (t) => {
  const [script, box] = await Script.open();
  t.match(await script.serve(silence, box.exec('a')), { code: 'unavailable' });
  t.match(await script.serve(silence, box.exec('b')), { code: 'unavailable' });
  await script.serve(finish, box.exec('c'));
  t.same(offered(script), ['1:a', '2:c']);
});

t.test('a step in doubt that is then refused frees its position', async (t) => {
  const [script, box] = await Script.open();
  await script.serve(silence, box.exec('a'));
  await script.serve(
    (sent) => (sent.body.action.command === 'a' ? sent.refuse('quota') : finish(sent)),
    box.exec('b'),
  );
  t.same(offered(script), ['1:a', '1:b']);
});

t.test('a step that was only ever refused for overload is not run later', async (t) => {
  const [script, box] = await Script.open();
  t.match(await script.serve((sent) => sent.refuse('store-full'), box.exec('a')), { code: 'store-full' });
  await script.serve(finish, box.exec('b'));
  t.same(offered(script), ['1:a', '1:b']);
});

t.test('the same call again is the retry, and only once', async (t) => {
  const [script, box] = await Script.open();
  await script.serve(silence, box.exec('a', { env: { X: '1', Y: '2' } }));
  await script.serve((sent) => sent.refuse('overloaded'), box.exec('a', { env: { X: '1', Y: '2' } }));
  await script.serve(finish, box.exec('a', { env: { Y: '2', X: '1' }, cwd: null }));
  await script.serve(finish, box.exec('a', { env: { X: '1', Y: '2' } }));
  t.same(offered(script), ['1:a', '2:a']);
});

t.test('so it is when the retries ran out while waiting for the result', async (t) => {
  const [script, box] = await Script.open();
  await script.serve(
    (sent) => (sent.operation === 'step' ? sent.reply(running(1)) : sent.lose()),
    box.exec('a'),
  );
  await script.serve(finish, box.exec('a'));
  await script.serve(finish, box.exec('b'));
  t.same(offered(script), ['1:a', '2:b']);
});

t.test('and on an attached handle, whose keys are random', async (t) => {
  const script = new Script();
  const box = await script.serve((sent) => sent.reply({ sandbox: INFO }), script.client.attach('box'));
  await script.serve(silence, box.exec('a'));
  await script.serve(finish, box.exec('a'));
  await script.serve(finish, box.exec('a'));
  t.same(offered(script), ['random1:a', 'random2:a']);
  t.ok(script.sent.every(({ body }) => body.token == null));
});

t.test('calls in line fail with an outage, and their retries run once each, in any order', async (t) => {
  const [script, box] = await Script.open();
  const errors = await script.serve(silence, Promise.all([ending(box.exec('a')), ending(box.exec('b'))]));
  t.match(errors, [{ retryable: true }, { retryable: true }]);
  await script.serve(finish, box.exec('b'));
  await script.serve(finish, box.exec('a'));
  await script.serve(finish, box.exec('c'));
  t.same(offered(script), ['1:a', '2:b', '1:a', '3:c']);
});

t.test('whatever is lost, a retry loop runs each command once, with no gap', async (t) => {
  const fate = fc.constantFrom('fine', 'fine', 'slow', 'request-lost', 'reply-lost', 'overloaded', 'moved');
  let giveUps = 0;
  await fc.assert(
    fc.asyncProperty(
      fc.array(fate, { minLength: 20, maxLength: 80 }),
      fc.integer({ min: 1, max: 3 }),
      async (fates, width) => {
        const [script, box] = await Script.open({ retryForMs: 10 });
        const ran: string[] = [];
        const faults: string[] = [];
        const server = (sent: Sent) => {
          const fate = fates[script.sent.length] ?? 'fine';
          if (fate === 'request-lost') return sent.lose();
          if (fate === 'overloaded' || fate === 'moved') return sent.refuse(fate);
          const number = sent.body.position ?? sent.body.step;
          const command = sent.body.action?.command;
          if (number === ran.length + 1) ran.push(command);
          if (command && ran[number - 1] !== command) faults.push(`${command} at ${number}`);
          if (fate === 'reply-lost') return sent.lose();
          sent.reply(fate === 'slow' ? running(number) : exited(number, ran[number - 1]));
        };
        const insist = (command: string) =>
          box.exec(command).then(
            ({ stdout }) => stdout,
            (error) => (error.retryable && ++giveUps ? insist(command) : Promise.reject(error)),
          );
        const rounds = [0, 1, 2, 3].map((round) => Array.from({ length: width }, (_, n) => `c${round}.${n}`));
        const outputs = [];
        for (const round of rounds)
          outputs.push(...(await script.serve(server, Promise.all(round.map(insist)))));
        const all = rounds.flat().join();
        return faults.length === 0 && outputs.join() === all && ran.toSorted().join() === all;
      },
    ),
    { seed: 1, numRuns: 300 },
  );
  t.ok(giveUps > 300, 'the retries did run out');
});

t.test('aborting abandons the wait: a step that was sent keeps its position', async (t) => {
  const [script, box] = await Script.open();
  const controller = new AbortController();
  const { signal } = controller;
  const calls = [box.exec('sent', { signal }), box.exec('in line', { signal })].map(ending);
  const first = await script.next();
  controller.abort(new Error('Enough.'));
  t.same(
    await Promise.all([...calls, ending(box.exec('too late', { signal }))]),
    Array(3).fill(signal.reason),
  );
  first.lose();
  (await script.next()).reply(running(1));
  t.ok(await script.isQuiet(), 'nobody waits for its end');
  await script.serve(finish, box.exec('next'));
  t.same(offered(script), ['1:sent', '2:next']);
});

t.test('many calls on one signal add one listener, and leave none', async (t) => {
  const [script, box] = await Script.open();
  const { signal } = new AbortController();
  const calls = Promise.all(Array.from({ length: 200 }, (_, n) => box.exec(`c${n}`, { signal })));
  t.equal(getEventListeners(signal, 'abort').length, 1);
  t.equal((await script.serve(finish, calls)).length, 200);
  t.equal(getEventListeners(signal, 'abort').length, 0);
});

t.test('arguments are copied when the call is made', async (t) => {
  const [script, box] = await Script.open();
  const [words, env, stdin] = [['echo', 'a'], { X: 'a' }, Buffer.from('a')];
  const calls = Promise.all([box.exec('first'), box.exec(words, { env, stdin })]);
  words[1] = env.X = 'b';
  stdin.fill('b');
  await script.serve(finish, calls);
  t.same(script.sent[1].body.action, {
    kind: 'exec',
    command: ['echo', 'a'],
    env: { X: 'a' },
    stdin: Buffer.from('a'),
  });
});

t.test('bad arguments are named, and nothing is sent', async (t) => {
  const [script, box] = await Script.open();
  const { client } = script;
  const cases: [() => Promise<unknown>, RegExp][] = [
    [() => box.exec('x', { timeout: 5 }), /unknown field "timeout"/],
    [() => box.exec('x', { command: 'y' }), /unknown field "command"/],
    [() => box.exec('x', { kind: 'spawn' }), /unknown field "kind"/],
    [() => box.exec('x', 5000), /expected an object/],
    [() => box.exec('x', { signal: 'SIGTERM' }), /AbortSignal/],
    [() => box.exec('x', { stdin: 5 }), /stdin/],
    [() => box.exec('x', { onStdout: true }), /onStdout/],
    [() => box.exec('x', { key: '' }), /key/],
    [() => box.exec([]), /command/],
    [() => box.exec('a\0b'), /NUL/],
    [() => box.exec('x'.repeat(LIMITS.commandBytes + 1)), /at most/],
    [() => box.shell('x', { cwd: '/' }), /unknown field "cwd"/],
    [() => box.spawn('x', { onStdout() {} }), /unknown field "onStdout"/],
    [() => box.files.write('/a', { text: 1 }), /text or bytes/],
    [() => box.process(1).kill('SIGNOPE'), /signal/],
    [() => box.stop({ force: true }), /unknown field "force"/],
    [() => client.sandbox({ memory: 5 }), /unknown field "memory"/],
    [() => client.sandbox({ name: '' }), /name/],
    [() => client.annotate('box', { at: new Date() }), /Date/],
    [() => client.annotate('box', { log: 'x'.repeat(LIMITS.requestBytes) }), /the limit is/],
    [() => client.stop({ labels: {} }), /at least one label/],
    [() => client.delete({}), /labels/],
    [() => client.delete(), /a name, or/],
    [() => client.list({ status: 'running' }), /unknown field "status"/],
  ];
  for (const [call, message] of cases)
    t.match(await ending(call()), { code: 'invalid', message }, String(message));
  t.same(script.sent, []);
});

t.test('a large payload is uploaded only when the node lacks it, and keeps its place in line', async (t) => {
  const [script, box] = await Script.open();
  const data = Buffer.alloc(2 * LIMITS.chunkBytes + 1, 'x');
  const chunks = [];
  const server = (sent: Sent) => {
    if (sent.operation === 'blob-put') chunks[sent.body.index] = sent.body.data;
    if (sent.body.action?.kind === 'write' && chunks.length < 3) sent.refuse('blob-missing');
    else sent.reply(exited(1));
  };
  await script.serve(
    server,
    Promise.all([box.files.write('/a', data), box.exec('b'), box.files.write('/c', data)]),
  );
  t.same(
    script.sent.map(({ body }) => body.position ?? `chunk ${body.index}`),
    [1, 'chunk 0', 'chunk 1', 'chunk 2', 1, 2, 3],
  );
  t.same(script.sent[0].body.action.data, { blob: sha256(data), sizeBytes: data.length });
  t.ok(Buffer.concat(chunks).equals(data));

  const forgetful = (sent: Sent) =>
    sent.operation === 'step' ? sent.refuse('blob-missing') : sent.reply({});
  t.match(await script.serve(forgetful, box.files.write('/a', data)), {
    code: 'unavailable',
    blame: 'platform',
  });
});

t.test('output that is a blob is fetched, and a short chunk is our fault, not a short result', async (t) => {
  const [script, box] = await Script.open();
  const serving = (data: Buffer) => (sent: Sent) =>
    sent.settle(
      encode({ value: sent.operation === 'step' ? exited(1, { blob: 'b', sizeBytes: 3 }) : { data } }),
    );
  t.match(await script.serve(serving(Buffer.from('abc')), box.exec('x')), { stdout: 'abc' });
  t.match(await script.serve(serving(Buffer.from('ab')), box.exec('x')), { code: 'internal' });
});
