// What the processes of one run agree on: the hosts, their addresses, and the files in the run's folder.
import { join } from 'node:path';
import { sha256 } from '../../actors/protocol/codec.js';

export const NODES = ['node1', 'node2', 'node3'] as const;
export const SERVERS = ['nats1', 'nats2', 'nats3'] as const;
/** Each is a network namespace. All workers share one, and no fault strikes the witness's. */
export const HOSTS = [...NODES, ...SERVERS, 'workers', 'witness'] as const;
export type Host = (typeof HOSTS)[number];

export const CLIENT_PORT = 4222;
export const ROUTE_PORT = 6222;
export const LAYOUT = { replicas: 3, shardCount: 2 } as const;

/** From the range that is kept for test networks. It has a route only inside the run's own namespaces. */
export function addressOf(host: Host): string {
  return `198.18.0.${HOSTS.indexOf(host) + 1}`;
}

export const CLUSTER_URL = SERVERS.map((server) => `nats://${addressOf(server)}:${CLIENT_PORT}`).join(',');

export class Site {
  /** While this file exists, rollouts wait before their last steps. It holds the round's name. */
  readonly hold: string;
  /** Hard links to the counters inside the sandboxes, by sandbox id. They outlast their sandboxes. */
  readonly counters: string;
  readonly logs: string;
  /** Appears when the run is ending. For each lane, it holds the number of the last rollout to run. */
  readonly finish: string;

  constructor(readonly folder: string) {
    this.hold = join(folder, 'hold');
    this.counters = join(folder, 'counters');
    this.finish = join(folder, 'finish');
    this.logs = join(folder, 'logs');
  }

  home(host: string): string {
    return join(this.folder, host);
  }

  /** Once this file exists, the worker begins no further rollout. */
  retirement(worker: string): string {
    return join(this.folder, `retired-${worker}`);
  }
}

export interface WorkerOrders {
  readonly folder: string;
  readonly worker: string;
  readonly seed: number;
  /** For each lane, the first rollout to run. A lane's rollouts are named `<lane>/<number>`. */
  readonly lanes: Readonly<Record<string, number>>;
}

/** A number in [0, 1) that the words alone decide, so that every process draws the same one. */
export function fractionOf(...words: readonly (string | number)[]): number {
  return parseInt(sha256(words.join(' ')).slice(0, 8), 16) / 2 ** 32;
}
