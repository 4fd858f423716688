// The worker processes of a run, and all that they were told.
import { appendFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Told } from './evidence.js';
import type { Network } from './network.js';
import { Program } from './program.js';
import type { Site, WorkerOrders } from './site.js';

const MAIN = fileURLToPath(new URL('./worker-main.js', import.meta.url));
/** A job has one worker at a time, unless a frozen one wakes. Each of its lanes runs rollouts in turn. */
export const JOBS = ['a', 'b', 'c'] as const;
const LANES = [1, 2, 3];

export interface Worker {
  readonly name: string;
  readonly job: string;
  readonly program: Program;
}

function publish(path: string, text: string): void {
  writeFileSync(`${path}.new`, text);
  renameSync(`${path}.new`, path);
}

export class Workers {
  readonly told: Told[] = [];
  /** Steps that have been answered, each counted once. */
  readonly answered = new Set<string>();
  private readonly all: Worker[] = [];
  /** By lane: the highest number of a rollout that has settled. */
  private readonly settled = new Map<string, number>();

  constructor(
    private readonly site: Site,
    private readonly network: Network,
    private readonly seed: number,
    private readonly onCrash: (what: string) => void,
  ) {}

  get running(): boolean {
    return this.all.some(({ program }) => program.running);
  }

  named(name: string): Worker {
    return this.all.find((worker) => worker.name === name) as Worker;
  }

  /** Whether no other worker has been started for its job since. */
  isCurrent(name: string): boolean {
    return this.all.findLast(({ job }) => job === this.named(name).job)?.name === name;
  }

  /** The new worker runs each lane's last finished rollout again, from the journal, and resumes the next. */
  start(job: string): Worker {
    const { site, seed } = this;
    const name = `${job}-${this.all.filter((worker) => worker.job === job).length + 1}`;
    const lanes = Object.fromEntries(LANES.map((n) => [`${job}${n}`, this.settled.get(`${job}${n}`) ?? 1]));
    const orders: WorkerOrders = { folder: site.folder, worker: name, seed, lanes };
    const log = join(site.logs, `worker-${name}.log`);
    const program = new Program({
      command: this.network.inside('workers', [process.execPath, MAIN, JSON.stringify(orders)]),
      log,
      onLine: (line) => this.hear(line, log),
      onEnd: (how) => how && this.onCrash(`worker ${name} ended by itself (${how}): see ${log}`),
    });
    this.all.push({ name, job, program });
    return { name, job, program };
  }

  /** It goes on with the rollouts that it has begun until they end or it is fenced, and begins no other. */
  retire({ name }: Worker): void {
    writeFileSync(this.site.retirement(name), '');
  }

  /** Has the workers end, once they have seen every rollout that was begun to its end. */
  finish(): void {
    const last: Record<string, number> = {};
    for (const { rollout } of this.told) {
      const [lane = '', number] = rollout.split('/');
      last[lane] = Math.max(Number(number), last[lane] ?? 0);
    }
    publish(this.site.finish, JSON.stringify(last));
  }

  hold(round: string): void {
    publish(this.site.hold, round);
  }

  release(): void {
    rmSync(this.site.hold, { force: true });
  }

  async killAll(): Promise<void> {
    await Promise.all(this.all.map(({ program }) => program.kill()));
  }

  private hear(line: string, log: string): void {
    appendFileSync(log, `${new Date().toISOString()} ${line}\n`);
    const told = JSON.parse(line) as Told;
    this.told.push(told);
    if (told.type === 'answer') this.answered.add(`${told.sandbox} ${told.step}`);
    if (told.type !== 'settled') return;
    const [lane = '', number] = told.rollout.split('/');
    this.settled.set(lane, Math.max(Number(number), this.settled.get(lane) ?? 0));
  }
}
