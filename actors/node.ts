import type { Backend, Host } from './ports/backend.js';
import type { Bus } from './ports/bus.js';
import type { Catalog } from './ports/catalog.js';
import type { Blobs, Journal } from './ports/journal.js';
import type { World } from './ports/world.js';
import type { NodeReport } from './protocol/info.js';
import type { NodeSettings } from './settings.js';

export interface NodePorts extends World {
  readonly bus: Bus;
  readonly journal: Journal;
  readonly blobs: Blobs;
  readonly catalog: Catalog;
  readonly backends: readonly Backend[];
  readonly host: Host;
  /** The node cannot go on, as when another daemon has started under its id. End the process. */
  fatal(error: Error): void;
}

export interface RunningNode {
  report(): NodeReport;
  /** Takes no more sandboxes, ends those it has as `evicted`, cleans up, and tells the others that it is gone. */
  leave(): Promise<void>;
  /** Stops serving and cancels its timers. Its sandboxes run on, for the next daemon to adopt. */
  close(): void;
}

/** Resolves once the node answers requests. It waits for as long as the journal cannot be reached. */
export declare function startNode(
  id: string,
  ports: NodePorts,
  settings?: Partial<NodeSettings>,
): Promise<RunningNode>;
