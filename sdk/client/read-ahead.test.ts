import t from 'tap';
import { errorData } from '../../actors/protocol/errors.js';
import { exited, INFO, Script, type Sent } from '../testing/scripted.js';
import { TRUSTED_MS } from './read-ahead.js';

const COUNT = 200;
const PAGE_STEPS = 100;
const FAILED = 7;
const OPEN = 9;
const sandbox = { ...INFO, stepCount: COUNT };

function eventsOf(number: number): object[] {
  const action = { kind: 'exec', command: `c${number}` };
  const accepted = { type: 'step-accepted', number, position: number, key: null, action };
  const end =
    number === FAILED
      ? { error: errorData('cannot-start', 'No.') }
      : { result: exited(number, `r${number}`).result };
  return number === OPEN ? [accepted] : [accepted, { type: 'step-finished', number, ...end }];
}

/** A node with `COUNT` recorded steps. */
function node(sent: Sent, id = INFO.id): void {
  const { position, action, after } = sent.body;
  if (sent.operation === 'open') return sent.reply({ status: 'open', sandbox, resumed: true });
  if (sent.operation === 'history') {
    const entries = Array.from({ length: PAGE_STEPS }, (_, index) => ({
      events: eventsOf(after + index + 1),
    }));
    return sent.reply({
      sandbox: { ...sandbox, id },
      entries,
      next: after + PAGE_STEPS < COUNT ? after + PAGE_STEPS : null,
    });
  }
  if (action.command !== `c${position}`) return sent.refuse('diverged');
  sent.reply({ ...exited(position, `r${position}`), replayed: position <= COUNT });
}

async function resume(server: (sent: Sent) => void = node) {
  const script = new Script();
  const box = await script.serve(server, script.client.sandbox({ name: 'box' }));
  const exec = (command: string, by = server) => script.serve(by, box.exec(command));
  const asked = () => script.sent.slice(1).map(({ operation, body }) => body.position ?? operation);
  return { script, exec, asked };
}

t.test('the node is asked for pages, for open steps and for new ones', async (t) => {
  const { exec, asked } = await resume();
  const got: string[] = [];
  const wanted: string[] = [];
  for (let number = 1; number <= COUNT + 1; number++) {
    const { code, stdout, replayed } = await exec(`c${number}`);
    got.push(code ?? `${stdout} ${replayed}`);
    wanted.push(number === FAILED ? 'cannot-start' : `r${number} ${number <= COUNT}`);
  }
  t.strictSame(got, wanted);
  t.strictSame(asked(), [1, 'history', OPEN, PAGE_STEPS + 1, 'history', COUNT + 1]);
});

t.test('another command is refused by the node, and takes no position', async (t) => {
  const { exec } = await resume();
  await exec('c1');
  t.match(await exec('other'), { code: 'diverged' });
  t.match(await exec('c2'), { stdout: 'r2' });
});

t.test('a replaced worker is told so within the trusted time, and from then on', async (t) => {
  const { script, exec } = await resume();
  await exec('c1');
  script.nowMs += TRUSTED_MS;
  for (let tries = 0; tries < 2; tries++)
    t.match(await exec('c2', (sent) => sent.refuse('superseded')), { code: 'superseded' });
});

t.test('a closed client gives nothing', async (t) => {
  const { script, exec } = await resume();
  await exec('c1');
  await script.client.close();
  t.match(await exec('c2'), { code: 'closed' });
});

t.test("a page that is refused, or is another sandbox's, leaves the steps to the node", async (t) => {
  for (const onHistory of [(sent: Sent) => sent.refuse('not-found'), (sent: Sent) => node(sent, 'id2')]) {
    const { exec, asked } = await resume((sent) =>
      sent.operation === 'history' ? onHistory(sent) : node(sent),
    );
    for (const command of ['c1', 'c2', 'c3']) await exec(command);
    t.strictSame(asked(), [1, 'history', 2, 3]);
  }
});
