// A trainer whose agent loop runs in a sandbox. Kill it, and take the model server away: the rollout waits, goes on,
// and ends without it. The same command again, at any later time, collects the result and the trajectory.
//
//   rollbox up --service model=127.0.0.1:8000
//   node dist/sdk/examples/hosted.js NAME http://model.rollbox.internal:8000/v1 MODEL
import { readFile } from 'node:fs/promises';
import { connect, PlatformError } from 'rollbox';

const [name, url, model] = process.argv.slice(2);
if (!name || !url || !model)
  throw new Error('Give a name for the rollout, the URL of the model server, and a model.');

const task = {
  prompt: 'The function in /task/f.py should add its arguments. Fix it.',
  source: 'def f(a, b):\n    return a - b\n',
  check: 'assert f(2, 3) == 5',
};

await using client = await connect();
try {
  const rollout = await client.host({
    name,
    files: { 'agent.py': await readFile(new URL('../../../sdk/examples/hosted-agent.py', import.meta.url)) },
    input: { ...task, url, model },
    allow: ['model'],
    quota: { sandboxes: 2 },
  });
  const { value } = await rollout.wait<{ reward: number }>();
  const [work] = await rollout.histories();
  const samples = work?.steps.filter(({ action }) => action.kind === 'remember').map((step) => step.value);
  console.log(JSON.stringify({ name, reward: value.reward, resumed: rollout.resumed, samples }));
} catch (error) {
  if (!(error instanceof PlatformError)) throw error;
  console.log(JSON.stringify({ name, reward: null, masked: error.code }));
}
