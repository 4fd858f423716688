import type { Archive } from '../ports/archive.js';
import type { Backend, Host } from '../ports/backend.js';
import type { Bus } from '../ports/bus.js';
import type { Catalog } from '../ports/catalog.js';
import type { Cells } from '../ports/cells.js';
import type { Images } from '../ports/images.js';
import type { Blobs, Journal } from '../ports/journal.js';
import type { Recipes } from '../ports/recipes.js';
import type { World } from '../ports/world.js';
import type { NodeSettings } from '../settings.js';
import type { DiskGuard } from '../supervisor/disk-guard.js';
import type { StoreGauge } from './store-gauge.js';

export interface NodePorts extends World {
  readonly bus: Bus;
  readonly journal: Journal;
  readonly blobs: Blobs;
  readonly catalog: Catalog;
  readonly archive: Archive;
  readonly backends: readonly Backend[];
  /** Without them the node takes no calls. */
  readonly cells?: Cells | null;
  readonly images: Images;
  /** Without them only the TypeScript client can build images. */
  readonly recipes?: Recipes | null;
  readonly host: Host;
  /** The node cannot go on, as when another daemon has started under its id. End the process. */
  fatal(error: Error): void;
}

/** What all the parts of one running node share. Its clock stops firing when the node closes. */
export interface Context extends NodePorts {
  readonly node: string;
  readonly boot: string;
  readonly settings: NodeSettings;
  readonly gauge: StoreGauge;
  readonly diskGuard: DiskGuard;
}
