// A value that is made once, recorded, and from then on only looked up.
import { check, checkPlain } from '../../actors/protocol/check.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { abandonable } from './abort.js';
import { checkFunction, refuseUnknown, takeSignal } from './arguments.js';
import { Offer, type Channel } from './channel.js';
import { digestOf } from './digest.js';
import { fetchPayload, outgoing } from './payloads.js';
import { WAIT_FIRST_MS } from './poll.js';
import { dataOf } from './results.js';
import type { RememberOptions } from './types.js';

async function lookUpOrRecord(
  channel: Channel,
  key: string,
  inputs: string | null,
  make: () => unknown,
  signal: AbortSignal | null,
): Promise<unknown> {
  const action = { kind: 'remember', inputs } as const;
  let progress = await channel.send(new Offer(channel, { action }, { key }, WAIT_FIRST_MS));
  if (progress.status === 'absent') {
    signal?.throwIfAborted();
    const value = await make();
    signal?.throwIfAborted();
    const what = `value of remember(${JSON.stringify(key)})`;
    checkPlain(value, what);
    const { payload, upload } = outgoing(encode(value), what, LIMITS.rememberedBytes);
    progress = await channel.accept(
      new Offer(channel, { action, value: payload, upload }, { key }, WAIT_FIRST_MS),
    );
  }
  // What the journal holds is the truth, even now: another writer may have been first.
  return decode(await fetchPayload(channel, dataOf(await channel.finish(progress, signal)), signal));
}

/** `usedKeys` holds the handle's keys whose calls are under way or have returned. */
export async function remember(
  channel: Channel,
  usedKeys: Set<string>,
  key: string,
  make: () => unknown,
  options: RememberOptions | undefined,
): Promise<unknown> {
  const [signal, { inputs, ...rest }] = takeSignal(options, 'remember');
  refuseUnknown(rest, 'remember');
  check(field.key, key, 'key of remember');
  checkFunction(make, 'callback of remember');
  checkPlain(inputs, 'inputs of remember');
  if (usedKeys.has(key)) {
    throw failure(
      'invalid',
      `remember(${JSON.stringify(key)}) was called on this handle before, and would give the same value again. Give each call its own key, such as one with the turn's number.`,
    );
  }
  const digest = inputs == null ? null : digestOf(inputs);
  usedKeys.add(key);
  try {
    return await abandonable(lookUpOrRecord(channel, key, digest, make, signal), signal);
  } catch (error) {
    usedKeys.delete(key);
    throw error;
  }
}
