// What other nodes may ask. `cluster/ask.ts` is the asking side.
import { catchingUp, dismissal, matching, type PeerOperations } from '../cluster/ask.js';
import { check } from '../protocol/check.js';
import { creation } from '../supervisor/creation.js';
import { actHere } from './matching.js';
import type { Parts } from './parts.js';
import { bodyOf, unknownOperation } from './request.js';

export async function handlePeer(parts: Parts, name: string, data: Uint8Array): Promise<unknown> {
  const operation = name as keyof PeerOperations;
  switch (operation) {
    case 'create': {
      const outcome = await parts.supervisor.create(check(creation, bodyOf(data), operation));
      return { outcome, report: parts.supervisor.report() } satisfies PeerOperations['create']['reply'];
    }
    case 'matching':
      return actHere(parts, check(matching, bodyOf(data), operation));
    case 'projects':
      return parts.steward.catchUp(check(catchingUp, bodyOf(data), operation).head);
    case 'dismiss':
      await parts.forks.dismiss(check(dismissal, bodyOf(data), operation));
      return null;
    default:
      throw unknownOperation(name);
  }
}
