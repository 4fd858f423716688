// `/files` takes the sandbox's access token, or else a signature that was made with it.
import { attachGranted, openGrant } from '../e2b/access.js';
import { headerOf, type Visit } from '../exchange.js';
import { Fault } from './faults.js';
import { openSession, sessionOn, type Session } from './session.js';

const refused = (message: string): Fault => new Fault('unauthenticated', message);

export async function fileSession(visit: Visit, operation: 'read' | 'write'): Promise<Session> {
  const query = visit.url.searchParams;
  const signature = query.get('signature');
  if (signature === null || headerOf(visit.request, 'x-access-token')) return openSession(visit);

  const hash = /^v1_([A-Za-z0-9+/]{43})$/.exec(signature)?.[1];
  const expiry = query.get('signature_expiration');
  if (!hash || !/^-?\d{1,15}$/.test(expiry ?? '0')) throw refused('The signature is malformed.');
  if (expiry !== null && Number(expiry) < Math.floor(Date.now() / 1000))
    throw refused('The signature has expired.');
  // Never the user in a header, which the signature does not cover.
  const user = query.get('username') ?? '';
  const token = await visit.signers.find({
    before: `${query.get('path') ?? ''}:${operation}:${user}:`,
    after: expiry === null ? '' : `:${expiry}`,
    digest: Buffer.from(hash, 'base64'),
  });
  const grant = openGrant(visit.sealer, 'envd', token);
  if (grant) return sessionOn(visit, await attachGranted(visit, grant), user || null);
  throw refused(
    'The signature is wrong, or no node has lately seen its sandbox. Any other call to the sandbox mends that.',
  );
}
