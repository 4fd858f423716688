// A repository task: set up once, fork a group, let each child act, and grade each by its patch alone.
// Run it again with the same job, and it replays.
//
//   node dist/sdk/examples/repository-task.js JOB
import { connect, PlatformError, WorkloadError, type Client, type Sandbox } from 'rollbox';

const SET_UP = `set -e
git init --quiet
mkdir src tests
echo __pycache__ > .gitignore
printf 'def mean(values):\\n    return sum(values) / (len(values) + 1)\\n' > src/stats.py
printf 'from src.stats import mean\\nassert mean([1, 2, 3]) == 2\\n' > tests/test_stats.py
git add --all
git -c user.name=task -c user.email=task@example.com commit --quiet --message 'Add mean'
git tag start`;
const RUN_TESTS = ['python3', '-m', 'tests.test_stats'];

/** Stands in for a model, with a command for each child. */
const POLICIES = {
  fixes: "sed -i 's/(len(values) + 1)/len(values)/' src/stats.py",
  tampers: 'echo pass > tests/test_stats.py',
  idles: 'true',
};

/** Gives the child's changes, and whether the tests pass where it has had its way with them. */
async function act(child: Sandbox, command: string): Promise<{ patch: Uint8Array; passesInPlace: boolean }> {
  await child.shell(await child.remember('turn-0', () => command), { timeoutMs: 60_000 });
  await child.killProcesses();
  const { ok } = await child.exec(RUN_TESTS, { timeoutMs: 60_000 });
  const diff = await child.exec('git add --all && git diff --cached --binary start', { timeoutMs: 60_000 });
  return { patch: diff.stdoutRaw, passesInPlace: ok };
}

/** The child could make its own git say anything, so it is the grader that keeps a patch to `src/`. */
async function grade(grader: Sandbox, patch: Uint8Array): Promise<number> {
  const applied = await grader.exec(['git', 'apply', '--allow-empty', '--include=src/*'], { stdin: patch });
  // A rename into src/ would still take a file away from elsewhere.
  await grader.exec(['git', 'checkout', 'start', '--', 'tests']);
  return applied.ok && (await grader.exec(RUN_TESTS, { timeoutMs: 60_000 })).ok ? 1 : 0;
}

/** A reward of null is masked: the trainer leaves that rollout out of its batch. */
async function rollout(client: Client, child: Sandbox, image: string, command: string): Promise<object> {
  const { name, resumed } = child;
  const opened = [child];
  let score: { reward: number | null; passesInPlace?: boolean; masked?: string };
  try {
    const { patch, passesInPlace } = await act(child, command);
    const grader = await client.sandbox({ name: `${name}/grader`, image });
    opened.push(grader);
    score = { reward: await grade(grader, patch), passesInPlace };
  } catch (error) {
    if (error instanceof WorkloadError) score = { reward: 0 };
    else if (error instanceof PlatformError) score = { reward: null, masked: error.code };
    else throw error;
  }
  await client.annotate(name, { reward: score.reward });
  await Promise.all(opened.map((box) => box.stop()));
  return { name, ...score, resumed };
}

const job = process.argv[2] ?? 'example';
await using client = await connect();

// What every job needs is built once, and comes from the cache after that.
const { name: task } = await client.images.build({
  name: 'example/mean',
  steps: [{ workdir: '/repo' }, { run: SET_UP }],
});
const parent = await client.sandbox({ name: `${job}/mean`, image: task, labels: { job } });
// What the group shares is done once. Graders start from the same files, as they were before any child acted.
await parent.exec(['python3', '-m', 'compileall', '-q', 'src']);
const untouched = await parent.snapshot();
const policies = Object.entries(POLICIES);
const group = await parent.fork(policies.length, { names: policies.map(([name]) => `${job}/mean/${name}`) });
await parent.stop();

const results = await Promise.all(
  group.map((child, index) => rollout(client, child, untouched, policies[index]?.[1] ?? '')),
);
for (const result of results) console.log(JSON.stringify(result));
