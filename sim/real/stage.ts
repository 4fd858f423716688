// Everything that a run has started, and its only way to wait.
import { mkdirSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Machines, type Installation } from './machines.js';
import { Network } from './network.js';
import { NODES, SERVERS, Site } from './site.js';
import { Witness } from './witness.js';
import { JOBS, Workers } from './workers.js';

/** Far longer than anything takes on a starved machine. It only turns a hang into a finding. */
const PATIENCE_MS = 240_000;
const POLL_MS = 25;

/** The run cannot go on, through no fault of its own. */
export class Stall extends Error {}

export class Stage {
  readonly site = new Site(mkdtempSync(join(tmpdir(), 'rollbox-chaos-')));
  readonly network = new Network(this.site);
  readonly witness = new Witness();
  readonly machines: Machines;
  readonly workers: Workers;
  readonly crashes: string[] = [];
  private readonly onCrash = (what: string): void => void this.crashes.push(what);

  constructor(
    installation: Installation,
    seed: number,
    private readonly signal: AbortSignal,
  ) {
    this.machines = new Machines(this.site, this.network, installation, this.onCrash);
    this.workers = new Workers(this.site, this.network, seed, this.onCrash);
  }

  async open(): Promise<void> {
    const { site, network, machines, witness, workers } = this;
    for (const folder of [site.logs, site.counters]) mkdirSync(folder);
    await network.open();
    for (const server of SERVERS) machines.start(server);
    witness.start(site, network, this.onCrash);
    await this.until('the NATS cluster has its streams', () => witness.ready);
    for (const node of NODES) machines.start(node);
    await this.until('all nodes serve', () => witness.allServeSince(0));
    for (const job of JOBS) workers.start(job);
  }

  /** Rejects with a `Stall`, or with the signal's reason. */
  async until<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
    for (const deadlineMs = performance.now() + PATIENCE_MS; ; await sleep(POLL_MS)) {
      this.signal.throwIfAborted();
      const found = await probe();
      if (found) return found;
      if (this.crashes.length > 0) throw new Stall(`a crash ended the wait until ${what}`);
      if (performance.now() > deadlineMs)
        throw new Stall(`waited ${PATIENCE_MS / 1000} s in vain until ${what}`);
    }
  }

  /** Waits until the workers have had `steps` new answers, or for `atMostMs`. */
  async progress(steps: number, atMostMs = Infinity): Promise<void> {
    const { answered } = this.workers;
    const [goal, untilMs] = [answered.size + steps, performance.now() + atMostMs];
    await this.until('the rollouts go on', () => answered.size >= goal || performance.now() >= untilMs);
  }

  async killAll(): Promise<void> {
    await Promise.all([this.workers.killAll(), this.witness.kill(), this.machines.killAll()]);
  }

  /** Leaves nothing but the folder, however far the run came. */
  async close(): Promise<void> {
    try {
      await this.killAll();
      await this.machines.removeContainers();
    } finally {
      await this.network.close();
    }
  }
}
