// How many requests of each kind a node holds at once.
import { Commons } from '../projects/commons.js';
import { failure } from '../protocol/errors.js';
import type { Parts } from './parts.js';

/** Long polls included. */
export const REQUESTS_MAX = 200_000;
const SEARCHES_MAX = 256;
const WALKS_MAX = 256;

export const tooManyRequests = (): Error =>
  failure('unavailable', 'The node is holding too many requests. Try again.');

export function newPlaces(): Parts['places'] {
  return {
    requests: new Commons(REQUESTS_MAX, tooManyRequests),
    searches: new Commons(SEARCHES_MAX, () =>
      failure('unavailable', 'The node is answering too many searches already. Try again.'),
    ),
    walks: new Commons(WALKS_MAX, () =>
      failure('overloaded', 'Too many disks are being measured on this node. Ask less often.'),
    ),
  };
}
