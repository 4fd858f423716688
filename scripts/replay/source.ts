// Where trajectories are read from: a cluster, or an exported file. Every read-only command and the page go through this.
import type { Payload } from '../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type {
  JobQuery,
  JobSummary,
  Page,
  RolloutQuery,
  RolloutSummary,
  StepMatch,
  StepQuery,
  TimedEvent,
  Trajectory,
  TrajectoryOptions,
} from '../../actors/protocol/rollouts.js';
import type { Client } from '../../sdk/index.js';

export type { TimedEvent, Trajectory, TrajectoryOptions };

export interface Source {
  /** For people: the cluster's address, or the file's path. */
  readonly origin: string;
  /** Null for a file. */
  readonly client: Client | null;
  rollouts(query: RolloutQuery): Promise<Page<RolloutSummary>>;
  /** The newest first. */
  jobs(query: JobQuery): Promise<Page<JobSummary>>;
  search(query: StepQuery): Promise<Page<StepMatch>>;
  /** Throws `not-found`. */
  trajectory(name: string, options?: TrajectoryOptions): Promise<Trajectory>;
  /** A payload of that attempt, piece by piece. Stop early to read only its beginning. */
  bytes(sandbox: Pick<SandboxInfo, 'name' | 'id'>, payload: Payload): AsyncIterable<Uint8Array>;
  close(): Promise<void>;
}
