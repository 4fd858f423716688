// The same rollouts from one TypeScript process and from one Python process, each on a fresh node.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Sandbox } from '../../sdk/index.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { PYTHON_SDK, pythonPath } from '../setup/python.js';
import { figure, type Report } from './overcommit/figures.js';

const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));
/** In each remembered sample, with as many log-probabilities. */
const TOKEN_COUNT = 256;

export interface PythonSizes {
  readonly rollouts: number;
  readonly turns: number;
}

interface Took {
  readonly wallMs: number;
  /** The client's own. */
  readonly cpuMs: number;
}

async function play(box: Sandbox, turns: number): Promise<void> {
  let prompt = 'Begin.';
  for (let turn = 0; turn < turns; turn++) {
    const tokens = Array.from({ length: TOKEN_COUNT }, (_, index) => index);
    const sample = { command: `echo ${turn}`, tokens, logprobs: tokens.map(() => -0.5) };
    const { command } = await box.remember(`turn-${turn}`, () => sample, { inputs: prompt });
    const { stdout, outcome } = await box.shell(command);
    if (stdout !== `${turn}\n`) throw new Error(`A turn gave ${JSON.stringify(stdout)} (${outcome}).`);
    prompt += stdout;
  }
}

async function inTypeScript(node: TemporaryNode, { rollouts, turns }: PythonSizes): Promise<Took> {
  const client = await node.renew({});
  const boxes = await Promise.all(Array.from({ length: rollouts }, () => client.sandbox()));
  await Promise.all(boxes.map((box) => box.shell('true')));
  const [startMs, before] = [performance.now(), process.cpuUsage()];
  await Promise.all(boxes.map((box) => play(box, turns)));
  const { user, system } = process.cpuUsage(before);
  return { wallMs: performance.now() - startMs, cpuMs: (user + system) / 1000 };
}

async function inPython(node: TemporaryNode, { rollouts, turns }: PythonSizes): Promise<Took> {
  await node.renew({});
  const sdk = join(CHECKOUT, PYTHON_SDK);
  const args = [join(sdk, 'bench/rollouts.py'), ...[rollouts, turns, TOKEN_COUNT].map(String)];
  const options = { env: { ...node.env, PYTHONPATH: sdk }, signal: node.signal };
  return JSON.parse((await promisify(execFile)(pythonPath(CHECKOUT), args, options)).stdout) as Took;
}

export async function measurePython(node: TemporaryNode, sizes: PythonSizes): Promise<Report> {
  const typescript = await inTypeScript(node, sizes);
  const python = await inPython(node, sizes);
  const steps = 2 * sizes.turns * sizes.rollouts;
  return {
    rollouts: figure('rollouts at once', sizes.rollouts),
    typescript: figure('steps a second, TypeScript', (1000 * steps) / typescript.wallMs),
    python: figure('steps a second, Python', (1000 * steps) / python.wallMs),
    ratio: figure('Python over TypeScript', typescript.wallMs / python.wallMs, 'x', ['at least', 0.5]),
    typescriptCpu: figure("the client's CPU time for a step, TypeScript", typescript.cpuMs / steps, 'ms'),
    pythonCpu: figure("the client's CPU time for a step, Python", python.cpuMs / steps, 'ms'),
  };
}
