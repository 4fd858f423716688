// SandboxFusion's /run_code on a real node, asked as verl asks. The real clients are in test_fusion_long.py.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Test } from 'tap';
import { publicData, readLines } from '../../../testing/task-files.js';
import { http, node, variables } from './shared-node.js';

const URL = variables.SANDBOX_FUSION_URL;

async function post(body: unknown, url = URL, signal?: AbortSignal) {
  const text = typeof body === 'string' ? body : JSON.stringify(body);
  const response = await fetch(url, { method: 'POST', body: text, signal });
  return { code: response.status, body: JSON.parse(await response.text()) };
}
/** They set the time for an answer too, so they are long, for a slow machine. */
const LIMITS = { compile_timeout: 120, run_timeout: 120 };
const run = async (code: string, more = {}) =>
  (await post({ language: 'python', code, ...LIMITS, ...more })).body;

/** Three attempts, only after a 504. */
async function scoreAsVerl(code: string): Promise<string> {
  const limits = { ...LIMITS, memory_limit_MB: 1024 };
  const request = { language: 'python', code, stdin: null, ...limits, files: {}, fetch_files: [] };
  for (const pauseMs of [0, 1000, 2000]) {
    await sleep(pauseMs);
    const { code, body } = await post(request, URL, AbortSignal.timeout(250_000));
    if (code !== 504) return code === 200 ? `${body.status} ${body.run_result.return_code}` : `HTTP ${code}`;
  }
  return 'HTTP 504';
}

export async function fusionRows(t: Test): Promise<void> {
  await t.test('each way that a program ends', async (t) => {
    const files = { 'in/a.bin': Buffer.from([0, 255]).toString('base64'), none: null };
    const copy = 'import shutil; shutil.copy("in/a.bin", "b"); print(input())';
    t.has(await run(copy, { stdin: 'é\n', files, fetch_files: ['b', 'absent'] }), {
      ...{ status: 'Success', message: '', compile_result: null, files: { b: 'AP8=' } },
      run_result: { status: 'Finished', return_code: 0, stdout: 'é\n', stderr: '' },
    });
    const failures: [code: string, more: object, result: object][] = [
      ['raise ValueError(1)', {}, { status: 'Finished', return_code: 1, stderr: /ValueError/ }],
      ['import os; os.abort()', {}, { status: 'Finished', return_code: -6 }],
      ['a = b"x" * 2**28', { memory_limit_MB: 64 }, { status: 'Finished', return_code: -9 }],
      ['\ud800', {}, { status: 'Finished', return_code: 1, stderr: /SyntaxError/ }],
      [
        'while 1: pass',
        { run_timeout: 0.2 },
        { status: 'TimeLimitExceeded', return_code: null, stdout: /^$/ },
      ],
      ['exit 3', { language: 'bash' }, { status: 'Finished', return_code: 3 }],
    ];
    for (const [code, more, result] of failures)
      t.match(await run(code, more), { status: 'Failed', run_result: result }, JSON.stringify(code));
    t.equal((await run('print("x" * 3_000_000)')).run_result.stdout.length, 3_000_001);
  });

  await t.test("the caller's own mistakes are refused, and never with 504", async (t) => {
    const good = { language: 'python', code: '', ...LIMITS };
    const refusals: [body: unknown, code: number, detail: RegExp, url?: string][] = [
      [good, 401, /no credential/, `${http}/run_code`],
      [good, 401, /credential is wrong/, `${http}/fusion/e2b_00/run_code`],
      [good, 404, /no-such/, URL.replace('/run_code', '/image/no-such/run_code')],
      [good, 501, /serves POST \/run_code/, URL.replace('run_code', 'run_jupyter')],
      ['{', 400, /not JSON/],
      [{ ...good, fetch_files: Array(2e5).fill(0) }, 413, /100000 values/],
      [{ language: 'python' }, 400, /"code"/],
      [{ ...good, run_timeout: -1 }, 400, /"run_timeout"/],
      [{ ...good, files: { a: '*' } }, 400, /base64/],
      [{ ...good, language: 'lean' }, 501, /"lean" is not served/],
      [{ ...good, language: 'cpp' }, 501, /cannot run "g\+\+"/],
    ];
    for (const [body, code, detail, url] of refusals)
      t.match(await post(body, url), { code, body: { detail } });
    t.equal(await (await fetch(URL.replace('run_code', 'v1/ping'))).json(), 'pong');
  });

  const { path, skip } = publicData('humaneval.jsonl');
  await t.test(
    '128 callers have HumanEval scored rightly, though the queue overflows and NATS is killed',
    { skip },
    async (t) => {
      const programs = (file: string): string[] =>
        readLines(file).map(
          ({ files, verifyFiles }) => files['/task/solution.py'] + verifyFiles['/task/check.py'],
        );
      const unsolved = programs(publicData('humaneval-unsolved.jsonl').path);
      const all = programs(path).flatMap((solved, index) => [solved, unsolved[index]]);
      let scored = 0;
      const scores = await pLimit(128).map(all, async (code) => {
        const score = await scoreAsVerl(code);
        if (++scored === 150) await node.killNats();
        return score;
      });
      t.strictSame(scores, Array(164).fill(['Success 0', 'Failed 1']).flat());
    },
  );
}
