// Imports that a node makes for its callers.
import { join } from 'node:path';
import type { Line } from '../../actors/cluster/fair-queue.js';
import { Turns } from '../../actors/cluster/turns.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import type { RegistryCredentials } from '../../actors/protocol/images.js';
import { importImage } from './import/index.js';
import { parseReference, REGISTRY_PREFIX } from './import/reference.js';

/** Each is a process that unpacks onto the disk which sandboxes write to. Further ones wait. */
const IMPORTS_AT_ONCE = 4;

export interface RegistrySettings {
  readonly store: string;
  readonly home: string;
  /** The hosts that the node may import from. "*" is any. */
  readonly registries?: readonly string[];
  /** Their credentials, as "docker login" writes them. */
  readonly authFile?: string;
}

export class Registries {
  private readonly turns = new Turns(IMPORTS_AT_ONCE);
  private readonly underWay = new Map<string, Promise<unknown>>();

  constructor(private readonly settings: RegistrySettings) {}

  allow(reference: string): boolean {
    const { registries = [] } = this.settings;
    const host = registries.length > 0 ? parseReference(reference)?.registry : null;
    return host != null && (registries.includes(host) || registries.includes('*'));
  }

  async import(
    reference: string,
    name: string,
    credentials: RegistryCredentials | null,
    line: Line,
  ): Promise<void> {
    if (!this.allow(reference)) throw failure('denied', 'This node may not import from that registry.');
    const { store, home, authFile } = this.settings;
    // With the prefix it can never be taken for a path on this machine.
    const source = reference.startsWith(REGISTRY_PREFIX) ? reference : REGISTRY_PREFIX + reference;
    // A caller with wrong credentials shares neither another's success nor its own failure.
    const key = sha256(JSON.stringify([source, name, credentials]));
    const work =
      this.underWay.get(key) ??
      this.turns
        .run(line, () =>
          importImage({ store, source, name, credentials, authFile, scratch: join(home, 'imports') }),
        )
        .finally(() => this.underWay.delete(key));
    this.underWay.set(key, work);
    await work;
  }
}
