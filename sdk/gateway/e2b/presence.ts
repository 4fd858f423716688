// Whether traffic may reach a sandbox. Any step wakes one of ours, but E2B's stays paused until it is connected to.
import { errorFrom } from '../../../actors/protocol/errors.js';
import type { SandboxInfo } from '../../../actors/protocol/info.js';
import type { Sandbox } from '../../client/sandbox.js';
import { describe, HttpError } from '../errors.js';
import { LABELS } from './labels.js';

/** Or a short time-out would pause it again in the middle of the very request that woke it. */
const RESUMED_MS_MIN = 300_000;

/** E2B's clients look for the words "was not found". */
export function whyGone({ name, error }: SandboxInfo): ReturnType<typeof describe> {
  const lead = `The sandbox ${name} was not found`;
  if (!error) return { message: `${lead} running: it is paused. Connect to it first.`, headers: {} };
  // Our advice on how to begin again is for our own SDK.
  const message = `${lead}. ${error.message.replace(/ Pass ifExists: .*$/, '')}`;
  return describe(errorFrom({ ...error, message }));
}

/** Wakes a paused sandbox that has auto-resume. Throws 502, as E2B's proxy does, for one that has not. */
export async function resumeForTraffic(box: Sandbox, info: SandboxInfo, signal: AbortSignal): Promise<void> {
  if (info.status !== 'paused') return;
  if (!(LABELS.autoResume in info.labels)) throw new HttpError(502, whyGone(info).message);
  if (info.deadline && info.deadline.inMs < RESUMED_MS_MIN) await box.setDeadline(RESUMED_MS_MIN, { signal });
  await box.wake({ signal });
}
