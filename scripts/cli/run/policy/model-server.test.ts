import t, { type Test } from 'tap';
import { ChatServer, completionOf, raw, type Answer } from '../../../testing/chat-server.js';
import { ModelServer, type ServerOptions } from './model-server.js';

const REQUEST = { model: 'tiny', messages: [], logprobs: true };
const hangUp: Answer = (response) => response.destroy();

/** The last answer is repeated. */
async function serving(t: Test, answers: Answer[], options: Partial<ServerOptions> = {}) {
  const chat = await ChatServer.start(t, () => answers[Math.min(chat.requests.length, answers.length) - 1]);
  const said: string[] = [];
  const say = (message: string) => void said.push(message);
  const defaults = { url: new URL(chat.url), key: null, waitMs: 600_000, timeoutMs: 600_000, say };
  const server = new ModelServer({ ...defaults, ...options });
  return { chat, said, server, ask: (task = 'a') => server.complete(REQUEST, task) };
}

t.test('it waits while the server is away, and says so', async (t) => {
  const cutOff: Answer = (response) => response.writeHead(200).write('{"choi', () => response.destroy());
  const { ask, said } = await serving(t, [hangUp, raw(503, 'loading'), cutOff, 'hello']);
  t.match(await ask(), { choices: [{ message: { content: 'hello' } }] });
  t.match(said, [/is away \(socket hang up\). Waiting for up to 10m/, /is back/]);
});

t.test('a server that stays away is given up, and one that never answered is a wrong URL', async (t) => {
  const gone = await serving(t, ['hello', hangUp], { waitMs: 50 });
  await gone.ask();
  await t.rejects(gone.ask(), { code: 'model-unavailable', blame: 'platform', retryable: true });
  const count = gone.chat.requests.length;
  await t.rejects(gone.ask(), { code: 'model-unavailable' });
  t.equal(gone.chat.requests.length, count);
  const never = await serving(t, [hangUp], { waitMs: 50 });
  await t.rejects(never.ask(), { blame: 'caller', message: /does not answer .* Check --model/ });
});

t.test('a bad reply is tried again, and is then an error of the server', async (t) => {
  const deep = JSON.stringify(completionOf('a')).replace('{', `{"x":${'['.repeat(99)}${']'.repeat(99)},`);
  const bad: [Answer, RegExp, number?][] = [
    [raw(200, '<html>'), /not JSON: <html>/],
    [raw(200, { choices: [] }), /choices/],
    [raw(200, { choices: [{ message: { content: 5 } }] }), /content/],
    [raw(200, completionOf('```bash', 'abort')), /cut the reply short/],
    [raw(200, deep), /Invalid reply/],
    [raw(500, { error: { message: 'Context size has been exceeded.' } }), /HTTP 500: Context size/],
    [raw(200, completionOf('a'.repeat(2 ** 24))), /over 16 MiB/, 1],
  ];
  const refusals = bad.map(async ([answer, message, tries = 4]) => {
    const { ask, chat, server } = await serving(t, [answer]);
    await t.rejects(ask(), { code: 'model-error', blame: 'platform', retryable: true, message });
    t.strictSame([chat.requests.length, server.givenUp], [tries, null]);
  });
  const silent = await serving(t, [() => {}], { timeoutMs: 20 });
  const mended = await serving(t, [raw(500, ''), 'hello']);
  await Promise.all([
    ...refusals,
    t.rejects(silent.ask(), { code: 'model-error', message: /none in 20ms/ }),
    t.resolveMatch(mended.ask(), { model: 'tiny' }),
  ]);
});

t.test('a full context is a reply, in the words of each server', async (t) => {
  for (const message of [
    "This model's maximum context length is 4096 tokens",
    'request (600 tokens) exceeds the available context size (512 tokens), try increasing it',
    'The decoder prompt (length 9) is longer than the maximum model length of 8',
  ]) {
    const { ask } = await serving(t, [raw(400, { error: { message } })]);
    t.strictSame(await ask(), { overflow: `HTTP 400: ${message}` });
  }
});

t.test('a server that refuses task after task is given up', async (t) => {
  const { ask, server } = await serving(t, [raw(400, { error: { message: 'logprobs is not supported' } })]);
  for (let task = 0; task < 10; task++) {
    t.equal(server.givenUp, null);
    await t.rejects(ask(`${task}`), { code: 'model-refused', message: /logprobs is not supported/ });
  }
  t.match(server.givenUp, { message: /^10 tasks in a row/ });
});

t.test('a model is chosen only if there is one, and missing log-probabilities are told once', async (t) => {
  const { ask, chat, said, server } = await serving(t, [raw(200, { choices: [{ message: {} }] })]);
  t.equal(await server.onlyModel(), 'tiny');
  chat.models.push('large');
  await t.rejects(server.onlyModel(), { message: /serves 2 models: \["tiny","large"\].*--model-name/ });
  await ask();
  await ask();
  t.match(said.join('\n'), /^[^\n]* gives no log-probabilities[^\n]*$/);
});
