// `rollbox top`.
import { setTimeout as sleep } from 'node:timers/promises';
import { RollboxError } from '../../../actors/protocol/errors.js';
import type { Client } from '../../../sdk/index.js';
import { withCluster } from '../connection.js';
import { EXIT } from '../exit-codes.js';
import { print, printJson, safe } from '../print.js';
import { ENDING_SIGNALS } from '../target.js';
import { takeSample, type Sample } from './sample.js';
import { showSample } from './tables.js';

interface TopFlags {
  readonly limit: number;
  readonly interval?: number;
  readonly once?: boolean;
  readonly json?: boolean;
}

const REFRESH_MS = 2000;
/** Between the two samples of a single report. */
const RATE_MS = 500;
/** The lines of a screen that are no node's and no sandbox's. */
const FRAME_LINES = 9;

/** The alternate screen, with no cursor and no wrapping of long lines. */
const ENTER_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';
const CTRL_C = '\x03';

function largest(sample: Sample, limit: number): Sample {
  return { ...sample, sandboxes: sample.sandboxes.slice(0, limit) };
}

async function reportOnce(client: Client, { limit, interval, json }: TopFlags): Promise<void> {
  let sample = await takeSample(client, limit, null);
  if (sample.sandboxes.length > 0) {
    await sleep(interval ?? RATE_MS);
    sample = largest(await takeSample(client, limit, sample), limit);
  }
  if (sample.unanswered.length > 0) process.exitCode = EXIT.failure;
  if (json) printJson(sample);
  else print(showSample(sample));
}

function draw(heading: string, sample: Sample | null): void {
  const { rows = 0, columns = 0 } = process.stdout;
  const height = rows || 24;
  const nodesMax = Math.max(1, Math.floor((height - FRAME_LINES) / 4));
  const lines = [heading, '', ...(sample ? showSample(sample, nodesMax).split('\n') : [])].slice(0, height);
  // Each line is cleared before it is written: clearing after a full one would take its last character.
  const text = lines.map((line) => `\x1b[2K${line.slice(0, columns || 80)}`).join('\r\n');
  process.stdout.write(`\x1b[H${text}${lines.length < height ? '\r\n\x1b[J' : ''}`);
}

function untilQuit(): Promise<void> {
  return new Promise((quit) => {
    for (const signal of ENDING_SIGNALS) process.on(signal, () => quit());
    if (!process.stdin.isTTY) return;
    process.stdin.setRawMode(true).on('error', quit).on('end', quit);
    process.stdin.on('data', (keys) => (keys.includes('q') || keys.includes(CTRL_C)) && quit());
  });
}

async function watch(client: Client, { limit, interval = REFRESH_MS }: TopFlags): Promise<void> {
  let sample: Sample | null = null;
  let heading = 'Asking the nodes.';
  let watching = true;
  const redraw = (): void => void (watching && draw(heading, sample && largest(sample, limit)));
  const refresh = async (): Promise<void> => {
    while (watching) {
      try {
        sample = await takeSample(client, limit, sample);
        heading = `rollbox top at ${new Date().toTimeString().slice(0, 8)}. Press q to quit.`;
      } catch (error) {
        if (!(error instanceof RollboxError)) throw error;
        [sample, heading] = [null, safe(error.message)];
      }
      redraw();
      await sleep(interval);
    }
  };

  const quit = untilQuit();
  process.stdout.on('resize', redraw).write(ENTER_SCREEN);
  try {
    redraw();
    await Promise.race([quit, refresh()]);
  } finally {
    watching = false;
    process.stdout.write(LEAVE_SCREEN);
    if (process.stdin.isTTY) process.stdin.setRawMode(false).pause();
  }
}

export function top(flags: TopFlags): Promise<void> {
  const refreshes = process.stdout.isTTY && process.env.TERM !== 'dumb' && !flags.once && !flags.json;
  return withCluster((client) => (refreshes ? watch : reportOnce)(client, flags));
}
