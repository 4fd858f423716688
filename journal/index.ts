import { setTimeout as delay } from 'node:timers/promises';
import type { Bus } from '../actors/ports/bus.js';
import type { Blobs, Journal } from '../actors/ports/journal.js';
import { check } from '../actors/protocol/check.js';
import { JetStreamApi } from './jetstream/api.js';
import { createBlobs } from './jetstream/blobs.js';
import { createCensus, type Census } from './jetstream/census.js';
import { createJournal } from './jetstream/journal.js';
import { layoutRequest, setUp, type LayoutRequest } from './jetstream/setup.js';
import { createBus } from './nats/bus.js';
import { openConnection, type ConnectionOptions } from './nats/connection.js';
import { Requester } from './nats/requester.js';

export type StoreOptions = ConnectionOptions & LayoutRequest;

export interface Store {
  readonly journal: Journal;
  readonly blobs: Blobs;
  readonly census: Census;
  readonly bus: Bus;
  /** Random, and the same for every node that shares these streams. */
  readonly clusterId: string;
  /** Random too, and unlike the id never shown: it seals what the gateway hands out. */
  readonly secret: string;
  readonly serverVersion: string;
  /** Sends what was published, if the server is there, and rejects what is still in flight. */
  close(): Promise<void>;
}

const FLUSH_WAIT_MS = 1000;

/** Connects a node to NATS, and sets the streams up if it is the first. One connection carries all three ports. */
export async function connectStore(options: StoreOptions): Promise<Store> {
  const asked = check(layoutRequest, options, 'store settings');
  const connection = await openConnection(options);
  try {
    const serverVersion = connection.info?.version ?? '';
    const requester = new Requester(connection, options.logger);
    const api = new JetStreamApi(requester);
    const { clusterId, secret, shardCount } = await setUp(api, asked);
    return {
      journal: createJournal(api, shardCount),
      blobs: createBlobs(api),
      census: createCensus(api),
      bus: createBus(requester),
      clusterId,
      secret,
      serverVersion,
      async close() {
        await Promise.race([connection.flush().catch(() => {}), delay(FLUSH_WAIT_MS, null, { ref: false })]);
        await connection.close();
      },
    };
  } catch (error) {
    await connection.close();
    throw error;
  }
}
