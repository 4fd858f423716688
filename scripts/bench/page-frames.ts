// The browser's side of page.ts: a program of its own, since it has no network. Takes an export and a step to open.
import '../ui/testing/own-network.js';
import { withSource } from '../replay/open-source.js';
import { serveUi } from '../ui/server.js';
import { launchBrowser } from '../ui/testing/browser.js';
import { latencyOf, type Latency } from './samples.js';

type Times = Latency & { readonly meanMs: number; readonly cpuMs: number };

export interface Frames {
  readonly openMs: number;
  readonly short: Times;
  readonly long: Times;
  readonly dragged: Times;
  readonly elements: number;
}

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

const [from, middle] = process.argv.slice(2);
await withSource({ from }, async (source) => {
  const browser = await launchBrowser();
  const ui = await serveUi(source, { host: '127.0.0.1', port: 0, token: null });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    page.setDefaultTimeout(300_000);
    async function open(name: string, step = '1'): Promise<number> {
      const startMs = performance.now();
      await page.goto(ui.signInUrl.replace('/#', `/rollout?name=${name}&step=${step}#`));
      await page.locator('.row:focus').waitFor();
      return performance.now() - startMs;
    }
    async function timed(script: string): Promise<Times> {
      const session = await page.context().newCDPSession(page);
      await session.send('Performance.enable', { timeDomain: 'threadTicks' });
      const times = await page.evaluate<number[]>(script);
      const { metrics } = await session.send('Performance.getMetrics');
      await session.detach();
      const cpuMs = (1000 * (metrics.find(({ name }) => name === 'TaskDuration')?.value ?? NaN)) / FRAMES;
      return { ...latencyOf(times), meanMs: times.reduce((sum, ms) => sum + ms) / FRAMES, cpuMs };
    }
    await open('short');
    const frames: Frames = {
      short: await timed(FLICK),
      openMs: await open('long', middle),
      long: await timed(FLICK),
      elements: await page.locator('*').count(),
      dragged: await timed(DRAG),
    };
    console.log(JSON.stringify(frames));
  } finally {
    await Promise.all([browser.close(), ui.close()]);
  }
});
