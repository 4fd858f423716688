// Bytes that move beside steps: live output, terminals and blobs.
import type { Guest } from '../ports/backend.js';
import { failure, hasCode } from '../protocol/errors.js';
import type { OutputPiece } from '../protocol/results.js';
import { livePieces, nothingAt, recordedPiece } from '../runtime/output.js';
import { Payloads } from '../runtime/payloads.js';
import { addressed, requireBudget, requireRunning } from '../sandbox/decide-step.js';
import { openStep } from '../sandbox/state.js';
import { keepAlive, moved, type Target } from './directory.js';
import { DEFAULT_WAIT_MS, type Handler } from './parts.js';
import { endOf, requireStep, wakeFor } from './steps.js';

/** When the guest answers early with nothing, the step is ending or bytes are held back. This paces the caller. */
const PACE_MS = 50;

export async function withGuest<T>({ actor }: Target, use: (guest: Guest) => Promise<T>): Promise<T> {
  const away = (): Error =>
    failure('unavailable', "The sandbox's guest is not connected.", { details: { retryAfterMs: PACE_MS } });
  if (!actor?.guest) throw away();
  try {
    return await use(actor.guest);
  } catch (error) {
    // Only the journal may say that a sandbox is lost, and a stop looks the same from here.
    throw hasCode(error, 'lost') ? away() : error;
  }
}

const endOffset = (piece: OutputPiece): number => piece.offset + piece.data.length;

export const output: Handler<'output'> = async ({ context, directory }, project, request, holder) => {
  const { step, stdoutOffset, stderrOffset } = request;
  const target = await directory.locateAttempt(project, request, holder);
  const state = addressed(target.copy.state, request);
  requireStep(state, step);
  const waitMs = request.waitMs ?? DEFAULT_WAIT_MS;
  if (openStep(state, step)) {
    keepAlive(target, holder, waitMs);
    const pieces = await withGuest(target, (guest) =>
      livePieces(guest, step, stdoutOffset, stderrOffset, waitMs),
    );
    // Once the step has ended, the guest may have forgotten it between two of the reads that masking makes.
    const { live } = target.actor ?? {};
    const some = pieces.stdout.data.length + pieces.stderr.data.length > 0;
    if (some && live && openStep(live, step)) return { ...pieces, ended: false };
  }
  const end = await endOf(target, request, step, Math.min(waitMs, PACE_MS));
  if (end?.result?.kind !== 'command') {
    return { stdout: nothingAt(stdoutOffset), stderr: nothingAt(stderrOffset), ended: end !== null };
  }
  const { result } = end;
  const payloads = new Payloads(context, target.copy.key, request.id);
  const stdout = await recordedPiece(payloads, result.stdout, result.stdoutSizeBytes, stdoutOffset);
  const stderr = await recordedPiece(payloads, result.stderr, result.stderrSizeBytes, stderrOffset);
  const ended = endOffset(stdout) >= result.stdoutSizeBytes && endOffset(stderr) >= result.stderrSizeBytes;
  return { stdout, stderr, ended };
};

export const terminal: Handler<'terminal'> = async ({ directory }, project, request) => {
  const { step, size } = request;
  const [offset, data] = [request.offset ?? 0, request.data ?? new Uint8Array()];
  const target = await directory.locateAttempt(project, request);
  const state = addressed(target.copy.state, request);
  requireRunning(state);
  requireStep(state, step);
  const opened = openStep(state, step);
  // Keys that come after the terminal has closed go nowhere, as on a real one.
  if (!opened) return { offset: offset + data.length };
  if (opened.action.kind !== 'terminal') throw failure('invalid', `Step ${step} is not a terminal.`);
  if (data.length > 0) await wakeFor(target, step);
  return withGuest(target, async (guest) => {
    if (size) await guest.resize(step, size);
    return { offset: await guest.type(step, offset, data) };
  });
};

export const blobPut: Handler<'blob-put'> = async ({ context, directory }, project, request) => {
  const { copy, actor } = await directory.locateAttempt(project, request);
  const state = addressed(copy.state, request);
  requireRunning(state);
  if (!actor) throw moved(state.info.node);
  context.gauge.requireRoomFor('steps');
  // Uploads that steps have taken are in `storedBytes` too, so the two are checked apart.
  const bytesMax = context.settings.journalBytesMax;
  requireBudget(
    state,
    Math.max(0, actor.uploads.totalBytes - state.storedBytes) + request.data.length,
    bytesMax,
  );
  await actor.uploads.put(request.blob, request.index, request.data);
  return {};
};

/** Any node answers, for any attempt: a blob never changes once an event names it. */
export const blobGet: Handler<'blob-get'> = async (
  { context, directory },
  project,
  { name, id, blob, index },
) => {
  const data = await new Payloads(context, directory.keyOf(project, name), id).chunk(blob, index);
  if (!data) throw failure('not-found', `${JSON.stringify(name)} has no chunk ${index} of blob ${blob}.`);
  return { data };
};
