import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { ChatServer, raw, type ChatRequest } from '../../../testing/chat-server.js';
import { gate, openGate, untilHeld } from '../../../testing/gates.js';
import { readLines, writeLines } from '../../../testing/task-files.js';
import { TestNode, until } from '../../../testing/test-node.js';

const KEY = 'key-of-the-test';
const node = await TestNode.start(t, { env: { ROLLBOX_MODEL_KEY: KEY } });
const client = await node.connect();
const path = (file: string) => join(node.folder, file);
const bash = (command: string) => `I will run:\n\`\`\`bash\n${command}\n\`\`\``;
const turnOf = ({ messages }: ChatRequest) => messages.length / 2 - 1;

function start(job: string, tasks: object[], chat: ChatServer, ...flags: string[]) {
  writeLines(path(`${job}.jsonl`), tasks);
  const args = ['run', `${job}.jsonl`, '--out', `${job}.out`, '-c', '8', '--model', chat.url, ...flags];
  return node.launchCli(args);
}

async function run(...args: Parameters<typeof start>) {
  return { ...(await start(...args).ended), results: readLines(path(`${args[0]}.out`)) };
}

t.test('a killed run samples no recorded turn again, and runs no command twice', async (t) => {
  const held: ChatRequest[] = [];
  const chat = await ChatServer.start(t, (request) => {
    const [turn, prompt] = [turnOf(request), request.messages[1].content];
    if (turn === 1 && prompt === 'in a request' && held.length < 2) return () => held.push(request);
    const wait = turn === 1 && prompt === 'in a command' ? gate('a') : 'true';
    return turn < 3 ? bash(`echo ${randomUUID()} >> /tmp/ran; ${wait}`) : 'Done.';
  });
  chat.key = KEY;
  const tasks = ['command', 'request'].map((name) => ({
    name,
    prompt: `in a ${name}`,
    verify: 'cat /tmp/ran',
  }));
  const gated = ['kill/command/0', 'kill/command/1'];
  const first = start('kill', tasks, chat, '--samples', '2');
  for (const name of gated) await untilHeld(client, name, 'a');
  await until('two requests are held', () => held.length === 2);
  first.child.kill('SIGKILL');
  await first.ended;
  const second = run('kill', tasks, chat, '--samples', '2');
  for (const name of gated) await openGate(client, name, 'a');
  const { code, results, stdout } = await second;

  t.match({ code, stdout }, { code: 0, stdout: /Pass rate 100.0%: 4 of 4\./ });
  t.equal(chat.requests.length, 4 * 4 + held.length, 'only the requests that got no reply were sent again');
  for (const { name, sample, episode, verify } of results) {
    const sampled = JSON.stringify(episode.messages).match(/[\da-f-]{36}/g);
    t.strictSame([sampled?.length, verify.stdout], [3, `${sampled?.join('\n')}\n`]);
    const history = await client.history(`kill/${name}/${sample}`);
    const remembered = history.steps.filter(({ action }) => action.kind === 'remember');
    t.strictSame(
      remembered.map(({ value }) => value),
      episode.replies,
    );
    t.type(episode.replies[3].choices[0].logprobs.content[0].logprob, 'number');
    t.equal(history.sandbox.labels.group, `kill/${name}`);
    t.notMatch(JSON.stringify([history, results]), KEY);
  }

  const replay = await node.succeed(['replay', 'kill/request/0']);
  t.match(replay, /remember turn-3\n\W+Done\.\n\W+\(tiny, 1 token, log-probability -[01]\.\d\d\)/);

  chat.requests.length = 0;
  const again = await run('kill', tasks, chat, '--samples', '2', '--model-name', 'tiny');
  t.strictSame(again.results, results);
  const otherModel = await run('kill', tasks, chat, '--model-name', 'large');
  const otherPrompt = await run('kill', [{ ...tasks[0], prompt: 'another' }], chat);
  for (const { error } of [...otherModel.results, ...otherPrompt.results]) t.equal(error.code, 'diverged');
  t.equal(chat.requests.length, 0);
  t.match(await client.history(gated[0]), { sandbox: { annotations: { status: 'passed' } } });
});

t.test("each end has its status, and the server's failure is no score", async (t) => {
  const full = raw(400, { error: { message: 'The maximum context length is 8 tokens.' } });
  let isMended = false;
  const chat = await ChatServer.start(t, (request) => {
    const prompt = request.messages[1].content;
    if (prompt === 'huge') return full;
    if (prompt === 'quits') return 'No.';
    if (turnOf(request) === 0) return bash('echo a >> /tmp/ran; echo b >&2');
    if (prompt === 'overflows') return full;
    return prompt === 'breaks' && !isMended ? raw(200, ' '.repeat(2 ** 24 + 1)) : bash('\0');
  });
  const verify = 'test "$(cat /tmp/ran)" = a';
  const tasks = [
    ...['endless', 'quits', 'overflows', 'breaks', 'huge'].map((name) => ({ name, prompt: name, verify })),
    { name: 'unready', steps: ['false'], prompt: 'unready', verify },
    { name: 'plain', verify: 'true' },
  ];
  const flags = ['--turns', '2', '--temperature', '0', '--model-param', 'top_p=0.5'];
  const first = await run('ends', tasks, chat, ...flags);
  t.strictSame(
    first.results.map(({ status, episode, error }) => [status, episode?.end, error?.code]),
    [
      ['passed', 'turns', undefined],
      ['failed', 'finished', undefined],
      ['passed', 'context', undefined],
      ['error', null, 'model-error'],
      ['error', null, 'model-refused'],
      ['error', null, 'invalid'],
      ['passed', undefined, undefined],
    ],
  );
  t.match(first, { code: 1, stdout: /breaks +0 +0 +1 +-\n[^]*Pass rate 66.7%: 2 of 3, leaving out 3/ });
  t.match(chat.requests[0], { temperature: 0, top_p: 0.5, max_tokens: 2048, logprobs: true });
  t.equal(first.results[0].episode.messages[3].content, 'Exit code 0. Output:\nb\n');

  isMended = true;
  chat.requests.length = 0;
  const second = await run('ends', tasks, chat, ...flags, '--json');
  t.match(JSON.parse(second.stdout), {
    rollouts: 7,
    passRate: 0.75,
    groups: { 3: { name: 'breaks', passRate: 1 } },
  });
  t.strictSame(chat.requests.map((request) => `${request.messages[1].content} ${turnOf(request)}`).sort(), [
    'breaks 1',
    'huge 0',
  ]);
});

t.test('a wrong URL, key, name or flag is refused, and leaves the results alone', async (t) => {
  const chat = await ChatServer.start(t, () => (response) => response.destroy());
  chat.key = KEY;
  writeLines(path('wrong.jsonl'), [{ name: 'a', prompt: 'a' }]);
  writeLines(path('wrong.out'), [{}]);
  const refusals: [string[], RegExp, string?][] = [
    [[], /"a" has a "prompt". Add --model URL/],
    [['--model', 'tiny'], /--model takes a URL/],
    [['--model', `${chat.url}/v2`], /does not list its models \(HTTP 404/],
    [['--model', chat.url], /refused the key in ROLLBOX_MODEL_KEY .*Bearer \[key\]/, 'mistyped'],
    [['--model', chat.url, '--model-name', 'tinny'], /The model tinny does not exist/],
  ];
  const runs = refusals.map(async ([flags, stderr, key = KEY]) => {
    const args = ['run', 'wrong.jsonl', '--out', 'wrong.out', ...flags];
    t.match(await node.cli(args, { env: { ROLLBOX_MODEL_KEY: key } }), { code: 2, stderr });
  });
  await Promise.all(runs);
  t.equal(readFileSync(path('wrong.out'), 'utf8'), '{}\n');
});
