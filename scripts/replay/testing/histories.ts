// Timelines made of events that a test spells out.
import { evolveInfo, initialInfo } from '../../../actors/sandbox/info.js';
import { Timeline } from '../timeline.js';

const NOTHING = new Uint8Array();

export function commandEnd(number: number, more = {}) {
  const ending = { outcome: 'exited', exitCode: 0, signal: null, truncated: false, shellEnded: false };
  const output = { stdout: NOTHING, stderr: NOTHING, stdoutSizeBytes: 0, stderrSizeBytes: 0 };
  const times = { durationMs: 1, cpuMs: 0, cpuWaitMs: 0 };
  return {
    type: 'step-finished',
    number,
    result: { kind: 'command', ...ending, ...output, ...times, ...more },
  };
}

/** Event N happens at N ms. */
export function trajectoryOf(history) {
  const events = history.map((event, atMs) => ({ ...event, atMs }));
  const sandbox = events.reduce(
    (info, event) => evolveInfo(info, event, event.atMs),
    initialInfo(events[0], 0),
  );
  return { sandbox, events, cursor: events.length };
}

export const timelineOf = (history) => new Timeline(trajectoryOf(history));
