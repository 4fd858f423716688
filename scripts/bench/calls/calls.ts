// FnCall on HumanEval against a fresh python3 and Podman, and what many calls leave behind.
import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { leftovers } from '../../../backends/container/index.js';
import { layerPath, resolveImage } from '../../../backends/images/store.js';
import type { Client } from '../../../sdk/index.js';
import { say } from '../../cli/print.js';
import { daemonPid } from '../../node/lock.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { residentMb, steadyAvailableMb } from '../overcommit/gauges.js';
import { inBurst, latencyOf, oneByOne } from '../samples.js';
import { run, runPodmanScript } from '../scratch-podman.js';

export interface CallSizes {
  readonly humaneval: string;
  readonly callConcurrency: number;
  readonly callRounds: number;
  readonly calls: number;
}

/** The distribution's own, like that of `base`. One that is found on the PATH may be a slow wrapper. */
const PYTHON = '/usr/bin/python3';

const texts = z.record(z.string(), z.string());
const task = z.union([
  z
    .object({ prompt: z.string(), canonical_solution: z.string(), test: z.string(), entry_point: z.string() })
    .transform((row) => `${row.prompt}${row.canonical_solution}\n${row.test}\ncheck(${row.entry_point})\n`),
  z
    .object({ files: texts, verifyFiles: texts })
    .transform((row) => [...Object.values(row.files), ...Object.values(row.verifyFiles)].join('')),
]);

function readPrograms(path: string): string[] {
  if (!existsSync(path))
    throw new Error(`There is no ${path}. Give the path of HumanEval.jsonl as --humaneval.`);
  const lines = readFileSync(path, 'utf8').trimEnd().split('\n');
  return lines.map((line) => task.parse(JSON.parse(line)));
}

/** Of the daemon and of all that it has started. */
async function holdings(
  node: TemporaryNode,
): Promise<{ daemonMb: number; hostMb: number; descriptors: number }> {
  const daemon = daemonPid(node.home) as number;
  const others = (await leftovers(node.home)).flatMap((line) => /^process (\d+)$/.exec(line)?.[1] ?? []);
  const descriptors = [daemon, ...others].reduce<number>(
    (sum, pid) => sum + readdirSync(`/proc/${pid}/fd`).length,
    0,
  );
  return { hostMb: -(await steadyAvailableMb()), daemonMb: residentMb(daemon), descriptors };
}

async function measureGrowth(node: TemporaryNode, client: Client, sizes: CallSizes): Promise<Report> {
  const { calls, callConcurrency } = sizes;
  const flood = (count: number): ReturnType<typeof inBurst> =>
    inBurst(count, callConcurrency, async () => {
      const { ok, stderr } = await client.call({
        language: 'python',
        code: 'open("/tmp/x", "w").write(input())',
        stdin: 'x',
      });
      if (!ok) throw new Error(`A call failed: ${stderr}`);
    });
  // The daemon's heap first grows to its working size.
  await flood(Math.ceil(calls / 2));
  const before = await holdings(node);
  const { perSecond } = await flood(calls);
  const after = await holdings(node);
  const growth = (what: keyof typeof after): number => after[what] - before[what];
  return {
    smallRate: figure(`${calls} small calls`, perSecond, 'a second'),
    daemonGrowth: figure("growth of the daemon's memory over them", growth('daemonMb'), 'MiB', [
      'at most',
      20,
    ]),
    hostGrowth: figure("growth of the host's", growth('hostMb'), 'MiB', ['at most', 50]),
    descriptorGrowth: figure('growth of open descriptors', growth('descriptors'), '', ['at most', 0]),
  };
}

export async function measureCalls(node: TemporaryNode, sizes: CallSizes): Promise<Report> {
  const { callConcurrency } = sizes;
  const programs = readPrograms(sizes.humaneval);
  const folder = join(node.folder, 'programs');
  mkdirSync(folder);
  for (const [index, code] of programs.entries()) writeFileSync(join(folder, `${index}.py`), code);
  const rateOf = async (judge: (code: string, index: number) => Promise<unknown>): Promise<number> => {
    const startMs = performance.now();
    await pLimit(callConcurrency).map(programs, judge);
    return programs.length / ((performance.now() - startMs) / 1000);
  };

  const client = await node.renew({});
  const wrong = new Set<string>();
  const byCall = async (code: string): Promise<void> => {
    if (!(await client.call({ language: 'python', code })).ok) wrong.add(code);
  };
  // The first call on a machine compiles the warden.
  await client.call({ language: 'bash', code: '' });
  const coldRate = await rateOf(byCall);
  const [ours, fresh]: [number[], number[]] = [[], []];
  for (let round = 0; round < sizes.callRounds; round++) {
    fresh.push(await rateOf((_code, index) => run(PYTHON, join(folder, `${index}.py`))));
    ours.push(await rateOf(byCall));
  }
  const [callRate, freshRate] = [latencyOf(ours).p50Ms, latencyOf(fresh).p50Ms];
  const { p50Ms } = await oneByOne(programs.length, () => client.call({ language: 'python', code: 'pass' }));
  const growth = await measureGrowth(node, client, sizes);

  say('Measuring Podman.');
  const [layer = ''] = (await resolveImage(node.store, DEFAULTS.image, [])).layers;
  const args = [
    join(node.folder, 'podman-calls'),
    layerPath(node.store, layer),
    folder,
    String(callConcurrency),
  ];
  const podmanRate = await runPodmanScript<number>(
    new URL('./podman.js', import.meta.url),
    args,
    node.signal,
  );
  return {
    passed: figure('solutions that pass', programs.length - wrong.size, '', ['exactly', programs.length]),
    callRate: figure(`calls, ${callConcurrency} at once`, callRate, 'a second'),
    coldRate: figure('the same from an empty pool', coldRate, 'a second'),
    freshRate: figure('a fresh python3 for each', freshRate, 'a second'),
    podmanRate: figure('podman run for each', podmanRate, 'a second'),
    overFresh: figure('calls against python3', callRate / freshRate, 'x', ['at least', 1.5]),
    overPodman: figure('calls against Podman', callRate / podmanRate, 'x', ['at least', 15]),
    latency: figure('an empty Python call, p50', p50Ms, 'ms'),
    ...growth,
  };
}
