// A worker process: ordinary rollouts through the SDK. Whatever it is told goes to stdout before it goes on.
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { link, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, messageOf, RollboxError } from '../../actors/protocol/errors.js';
import { sandboxFolder } from '../../backends/container/folders.js';
import { isErrno, unlessMissing } from '../../backends/host/tools.js';
import { connect, type Client, type CommandResult, type Sandbox } from '../../sdk/index.js';
import { commandAnswer, DONE, type StepId, type Told } from './evidence.js';
import { CLUSTER_URL, fractionOf, Site, type WorkerOrders } from './site.js';

const COUNTER = 'counter';
const { folder, worker, seed, lanes } = JSON.parse(process.argv[2] ?? '') as WorkerOrders;
const site = new Site(folder);

/** Resolves once the line is in the kernel's hands, where no SIGKILL can take it back. */
function tell(told: Told): Promise<unknown> {
  return new Promise((resolve) => process.stdout.write(`${JSON.stringify(told)}\n`, resolve));
}

/** Each run leaves a line that no other run would, in the counter and at the head of its output. */
function counting(step: StepId, rest: string): string {
  return `line="${step} $SRANDOM$SRANDOM"; echo "$line" >> /${COUNTER}; echo "$line"; ${rest}`;
}

const answerOf = (result: CommandResult): string => commandAnswer(result, result.stdoutRaw);

class Rollout {
  private readonly about: { worker: string; rollout: string };
  private sandbox: string | null = null;
  private step: StepId | null = null;
  private position = 0;

  constructor(private readonly name: string) {
    this.about = { worker, rollout: name };
  }

  /** False if another worker took the sandbox over. */
  async run(client: Client): Promise<boolean> {
    const { about, name } = this;
    await tell({ ...about, type: 'begun' });
    try {
      await this.play(await client.sandbox({ name, memoryMb: 128 }));
    } catch (thrown) {
      const { code, blame } = thrown instanceof RollboxError ? thrown : { code: 'thrown', blame: null };
      const error = { code, blame, message: messageOf(thrown) };
      await tell({ ...about, type: 'error', sandbox: this.sandbox, step: this.step, error });
      if (code === 'superseded') return false;
      // It may be live still. If it cannot be stopped, the judge finds it so.
      await client.stop(name).catch(() => {});
    }
    await tell({ ...about, type: 'settled' });
    return true;
  }

  private async play(box: Sandbox): Promise<void> {
    this.sandbox = box.id;
    await this.take(this.next(), () => box.files.write(`/${COUNTER}`, '').then(() => DONE));
    await this.keepCounter(box);

    // This command runs for as long as the rollout does, so every fault meets a step in flight.
    const spawnStep = this.next();
    const background = await box.spawn(counting(spawnStep, 'cat'), { keepStdinOpen: true });
    const turns = 2 + Math.floor(6 * fractionOf(seed, this.name));
    for (let turn = 1; turn <= turns; turn++) {
      if (turn === turns) await this.waitWhileHeld(box);
      await this.turn(box, `turn-${turn}`);
    }
    await this.take(this.next(), () => background.stdin.end().then(() => DONE));
    await this.take(spawnStep, () => background.wait().then(answerOf));
    this.step = null;
    await box.stop();
  }

  private async turn(box: Sandbox, key: string): Promise<void> {
    const draw = (what: string): number => fractionOf(seed, this.name, key, what);
    // A sample that came back changed would make the command diverge.
    const sample = await this.take(key, () => box.remember(key, () => randomUUID()));
    const output = draw('size') < 0.1 ? 'seq 20000' : `echo ${sample}`;
    const step = this.next();
    const command = counting(step, `sleep ${(0.5 * draw('time')).toFixed(2)}; ${output}`);
    await this.take(step, () => (draw('kind') < 0.5 ? box.exec(command) : box.shell(command)).then(answerOf));
  }

  private next(): StepId {
    return (this.step = String(++this.position));
  }

  private async take(step: StepId, call: () => Promise<string>): Promise<string> {
    this.step = step;
    const answer = await call();
    await tell({ ...this.about, type: 'answer', sandbox: this.sandbox ?? '', step, answer });
    return answer;
  }

  /** A link into the writable layer shows every line ever written, even once the sandbox is lost and removed. */
  private async keepCounter({ id, node }: Sandbox): Promise<void> {
    try {
      await link(join(sandboxFolder(site.home(node), id), 'upper', COUNTER), join(site.counters, id));
    } catch (error) {
      // An earlier worker has linked it, or the sandbox is gone. A result with no counter is a violation.
      if (!isErrno(error, 'EEXIST', 'ENOENT')) throw error;
    }
  }

  private async waitWhileHeld(box: Sandbox): Promise<void> {
    const heldBy = (): Promise<string | null> => unlessMissing(readFile(site.hold, 'utf8'));
    const round = await heldBy();
    if (!round || box.resumed) return;
    await tell({ ...this.about, type: 'held', round, node: box.node });
    while ((await heldBy()) === round) await sleep(20);
  }
}

async function runLane(client: Client, lane: string, first: number): Promise<void> {
  for (let number = first; !existsSync(site.retirement(worker));) {
    // A frozen predecessor may wake and take the sandbox back once. It then leaves, and this worker resumes.
    if (!(await new Rollout(`${lane}/${number}`).run(client))) continue;
    const finish = await unlessMissing(readFile(site.finish, 'utf8'));
    if (finish && number >= ((JSON.parse(finish) as WorkerOrders['lanes'])[lane] ?? 0)) return;
    number++;
  }
}

async function connectPatiently(): Promise<Client> {
  for (; ; await sleep(200)) {
    try {
      return await connect({ url: CLUSTER_URL, caller: worker, retryForMs: Infinity });
    } catch (error) {
      if (!hasCode(error, 'unavailable')) throw error;
    }
  }
}

const client = await connectPatiently();
await Promise.all(Object.entries(lanes).map(([lane, first]) => runLane(client, lane, first)));
process.exit(0);
