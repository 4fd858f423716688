// How the page of `rollbox ui` scrolls through a long rollout, against a short one of the same steps.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Client } from '../../sdk/index.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { figure, type Report } from './overcommit/figures.js';
import type { Frames } from './page-frames.js';

const SHORT_STEPS = 500;

async function roll(client: Client, name: string, steps: number): Promise<void> {
  const box = await client.sandbox({ name });
  for (let step = 1; step <= steps; step++) {
    const command = `for n in {1..${1 + (step % 14)}}; do printf '\\e[32mPASSED\\e[0m test_${step}_%s\\n' $n; done`;
    await (step % 2 === 1 ? box.remember(`turn-${step}`, () => command) : box.shell(command));
  }
  await box.stop();
}

export async function measurePage(node: TemporaryNode, steps: number): Promise<Report> {
  const client = await node.renew({});
  await Promise.all([roll(client, 'short', SHORT_STEPS), roll(client, 'long', steps)]);
  const run = (script: string, ...args: string[]): Promise<{ stdout: string }> =>
    promisify(execFile)(process.execPath, [fileURLToPath(new URL(script, import.meta.url)), ...args], {
      env: node.env,
      signal: node.signal,
    });
  const file = join(node.folder, 'page.sqlite');
  await run('../cli/main.js', 'export', '--all', '--out', file);
  const { stdout } = await run('./page-frames.js', file, String(Math.ceil(steps / 2)));
  const { openMs, short, long, dragged, elements } = JSON.parse(stdout) as Frames;
  return {
    open: figure(`Opening a link into ${steps} steps`, openMs, 'ms'),
    median: figure('Median frame while scrolling', long.p50Ms, 'ms'),
    slow: figure('99th percentile', long.p99Ms, 'ms'),
    cpu: figure("CPU time of the page's thread, a frame", long.cpuMs, 'ms'),
    ratio: figure(`Mean frame against ${SHORT_STEPS} steps`, long.meanMs / short.meanMs, 'x', ['under', 1.5]),
    dragged: figure('Median frame while dragging from end to end', dragged.p50Ms, 'ms'),
    draggedCpu: figure('Its CPU time, a frame', dragged.cpuMs, 'ms'),
    elements: figure('Elements in the document', elements, '', ['under', 1500]),
  };
}
