// How the page of `rollbox ui` scrolls through a long rollout, against a short one of the same steps.
import type { Page } from 'playwright-core';
import type { Client } from '../../sdk/index.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { clusterSource } from '../replay/cluster-source.js';
import { serveUi } from '../ui/server.js';
import { launchBrowser } from '../ui/testing/browser.js';
import { figure, type Report } from './overcommit/figures.js';
import { latencyOf, type Latency } from './samples.js';

const SHORT_STEPS = 500;
const FRAMES = 300;
/** 6,000 pixels a second at 60 frames: a hard flick. */
const FRAME_PX = 100;

/** Runs in the page, and gives the time between frames. */
const scrolling = (move: string): string => `(async () => {
  const times = [];
  for (let frame = 0, before = await new Promise(requestAnimationFrame); frame < ${FRAMES}; frame++) {
    ${move};
    const now = await new Promise(requestAnimationFrame);
    times.push(now - before);
    before = now;
  }
  return times;
})()`;
const FLICK = scrolling(`scrollBy(0, ${FRAME_PX})`);
const DRAG = scrolling(`scrollTo(0, document.body.scrollHeight * frame / ${FRAMES})`);

async function run(client: Client, name: string, steps: number): Promise<void> {
  const box = await client.sandbox({ name });
  for (let step = 1; step <= steps; step++) {
    const command = `for n in {1..${1 + (step % 14)}}; do printf '\\e[32mPASSED\\e[0m test_${step}_%s\\n' $n; done`;
    await (step % 2 === 1 ? box.remember(`turn-${step}`, () => command) : box.shell(command));
  }
  await box.stop();
}

async function frames(page: Page, script: string): Promise<Latency & { meanMs: number }> {
  const times = await page.evaluate<number[]>(script);
  return { ...latencyOf(times), meanMs: times.reduce((sum, ms) => sum + ms) / times.length };
}

export async function measurePage(node: TemporaryNode, steps: number): Promise<Report> {
  const client = await node.renew({});
  await Promise.all([run(client, 'short', SHORT_STEPS), run(client, 'long', steps)]);
  const browser = await launchBrowser();
  const ui = await serveUi(clusterSource(client), { host: '127.0.0.1', port: 0, token: null });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    page.setDefaultTimeout(300_000);
    async function open(name: string, step: number): Promise<number> {
      const startMs = performance.now();
      await page.goto(ui.signInUrl.replace('/#', `/rollout?name=${name}&step=${step}#`));
      await page.locator('.row:focus').waitFor();
      return performance.now() - startMs;
    }
    await open('short', 1);
    const short = await frames(page, FLICK);
    const openMs = await open('long', Math.ceil(steps / 2));
    const long = await frames(page, FLICK);
    const elements = await page.locator('*').count();
    const dragged = await frames(page, DRAG);
    return {
      open: figure(`Opening a link into ${steps} steps`, openMs, 'ms'),
      median: figure('Median frame while scrolling', long.p50Ms, 'ms'),
      slow: figure('99th percentile', long.p99Ms, 'ms'),
      ratio: figure(`Mean frame against ${SHORT_STEPS} steps`, long.meanMs / short.meanMs, 'x', [
        'under',
        1.5,
      ]),
      dragged: figure('Median frame while dragging from end to end', dragged.p50Ms, 'ms'),
      elements: figure('Elements in the document', elements, '', ['under', 1500]),
    };
  } finally {
    await Promise.all([browser.close(), ui.close()]);
  }
}
