// Keeps the layer store's faults out of a cell's results, by the rules that hold for sandboxes.
import { failure } from '../../actors/protocol/errors.js';
import { type LayerLedger, failedLayer } from '../container/layer-verdict.js';
import type { LayerDevice } from '../host/layer-mounts.js';
import type { LayerWatch } from '../host/layer-watch.js';

export class CellReads {
  readonly #ledger: LayerLedger;

  /** Made before the cell reads anything. */
  constructor(
    private readonly watch: LayerWatch,
    layers: readonly LayerDevice[],
  ) {
    this.#ledger = { layers: [...layers], since: watch.look() };
  }

  get anyShared(): boolean {
    return this.#ledger.layers.some(({ shared }) => shared);
  }

  /** As far as the watch has seen. For good: the interpreter may have loaded half a module. */
  get haveFailed(): boolean {
    return failedLayer(this.watch, this.#ledger) !== undefined;
  }

  /** Throws `layer-unreadable` if a failed read may have touched the cell. */
  async check(): Promise<void> {
    await this.watch.settle(this.#ledger.layers.map(({ device }) => device));
    const layer = failedLayer(this.watch, this.#ledger);
    if (!layer) return;
    throw failure(
      'layer-unreadable',
      `A read of the layer ${layer.digest} failed during this call. Do not score it. Check the layer store, and make the call again.`,
      { details: { layer: layer.digest } },
    );
  }

  /** For a run that timed out. Throws `stalled` if the store has hung since it began. */
  reviewTimeOut(beganAtMs: number): void {
    if (!this.#ledger.layers.some(({ device, shared }) => shared && this.watch.hungSince(device, beganAtMs)))
      return;
    throw failure(
      'stalled',
      "The layer store hung during this call. Do not score it, and check the store's mount on the node.",
    );
  }
}
