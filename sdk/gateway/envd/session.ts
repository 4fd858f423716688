// Whose request this is, for which sandbox, and as which of its users.
import { posix } from 'node:path';
import { check } from '../../../actors/protocol/check.js';
import { errorFrom } from '../../../actors/protocol/errors.js';
import * as field from '../../../actors/protocol/fields.js';
import { Sandbox } from '../../client/sandbox.js';
import type { Steps } from '../../client/steps.js';
import { sandboxOf } from '../e2b/access.js';
import { resumeForTraffic } from '../e2b/presence.js';
import { headerOf, type Visit } from '../exchange.js';

export interface Session {
  readonly box: Sandbox;
  readonly steps: Steps;
  /** Commands run as this user. It owns what file calls make, and their relative paths begin at its home. */
  readonly user: string;
  /** The image's. An empty path leads there. */
  readonly workdir: string;
  /** Aborted when the caller has gone. */
  readonly signal: AbortSignal;
}

/** Clients send `Basic base64("USER:")`, and the user may be "UID:GID". */
function namedUser({ request, url }: Visit): string | null {
  const basic = /^Basic +(\S+)$/i.exec(headerOf(request, 'authorization') ?? '')?.[1] ?? '';
  return (
    url.searchParams.get('username') ||
    Buffer.from(basic, 'base64')
      .toString()
      .replace(/:[^:]*$/, '') ||
    null
  );
}

export async function sessionOn(
  visit: Visit,
  { box }: { box: Sandbox },
  named: string | null,
): Promise<Session> {
  const { signal } = visit;
  const steps = Sandbox.stepsOf(box);
  const { sandbox, place } = await steps.ask('find', {}, signal);
  if (sandbox.error) throw errorFrom(sandbox.error);
  await resumeForTraffic(box, sandbox, signal);
  const user = check(field.user, named ?? place.user, 'user');
  return { box, steps, user, workdir: posix.resolve('/', place.workdir), signal };
}

export async function openSession(visit: Visit): Promise<Session> {
  const reached = await sandboxOf(visit);
  visit.signers.note(headerOf(visit.request, 'x-access-token')!);
  return sessionOn(visit, reached, namedUser(visit));
}
