import type { Guest, Source, Work, WorkResult } from '../../actors/ports/backend.js';
import type { PortAnswer, PortCall } from '../../actors/ports/connections.js';
import { RollboxError, failure } from '../../actors/protocol/errors.js';
import type { OutputPieces } from '../../actors/protocol/results.js';
import type { Box } from './box.js';
import { piecesOf } from './files.js';
import { servePort } from './ports.js';
import type { SimProcess } from './process.js';
import type { Run } from './run.js';

const NO_SECRETS: readonly string[] = [];

type Answer<T> = (value: T | RollboxError) => void;

function lost(): RollboxError {
  return failure('lost', 'The guest is gone.');
}

/** One daemon's connection to a box. Calls arrive in order, and may arrive after the daemon has died. */
export class SimGuest implements Guest {
  readonly highWater: number;
  private lastNumber = 0;

  constructor(
    private readonly box: Box,
    readonly process: SimProcess,
    readonly onGone: (reason: string) => void,
  ) {
    this.highWater = box.highWater;
    box.guest = this;
  }

  get secretValues(): readonly string[] {
    return this.box.secretValues ?? NO_SECRETS;
  }

  setSecrets(secrets: Readonly<Record<string, string>>): Promise<void> {
    return this.call((answer) => answer(this.box.addSecrets(secrets)));
  }

  run(number: number, work: Work): Promise<WorkResult> {
    const { box } = this;
    if (number <= this.lastNumber) {
      box.machine.ledger.misused(`step ${number} of ${box.id} was passed to run() after ${this.lastNumber}`);
    }
    this.lastNumber = number;
    this.process.tripwire?.('write');
    return this.call((answer) => {
      const run = box.take(number, work);
      if (!run) return answer(failure('outcome-unknown', `The guest no longer has step ${number}.`));
      const source = 'data' in work ? work.data : 'stdin' in work ? work.stdin : null;
      if (source && !run.fed) this.process.enter(0, () => void this.feed(run, source, answer));
      const look = (): void => {
        const { end } = run;
        if (!end) return box.alive ? run.listen(look) : answer(lost());
        if (end instanceof RollboxError || end.kind !== 'content') return answer(end);
        answer({ kind: 'content', chunks: piecesOf(end.data) });
      };
      look();
    });
  }

  acknowledge(number: number): void {
    this.send(() => this.box.alive && this.box.forget(number));
  }

  output(number: number, stdoutOffset: number, stderrOffset: number, waitMs: number): Promise<OutputPieces> {
    return this.call((answer) => {
      const run = this.box.runs?.get(number);
      const piece = (stream: 'stdout' | 'stderr', offset: number): OutputPieces['stdout'] =>
        run?.piece(stream, offset) ?? { offset, data: new Uint8Array() };
      const pieces = (): OutputPieces => ({
        stdout: piece('stdout', stdoutOffset),
        stderr: piece('stderr', stderrOffset),
      });
      const now = pieces();
      if (!run || run.end || now.stdout.data.length + now.stderr.data.length > 0) return answer(now);
      const look = (): void => answer(this.box.alive ? pieces() : lost());
      run.listen(look);
      // The guest itself is never frozen.
      this.box.machine.world.scheduler.after(waitMs, look, this.box);
    });
  }

  type(number: number, offset: number, data: Uint8Array): Promise<number> {
    return this.call((answer) => {
      const run = this.box.runs?.get(number);
      if (run && offset <= run.typedBytes) run.typedBytes = Math.max(run.typedBytes, offset + data.length);
      answer(run?.typedBytes ?? 0);
    });
  }

  resize(): Promise<void> {
    return this.call((answer) => answer());
  }

  port(call: PortCall): Promise<PortAnswer> {
    return this.call((answer) => servePort(this.box, call, answer));
  }

  private async feed(run: Run, source: Source, answer: Answer<never>): Promise<void> {
    const chunks: Uint8Array[] = [];
    try {
      for await (const chunk of source.read(0)) chunks.push(chunk);
    } catch (error) {
      return answer(error instanceof RollboxError ? error : failure('internal', String(error)));
    }
    this.send(() => this.box.alive && this.box.whenAwake(() => run.feed(Buffer.concat(chunks))));
  }

  private send(act: () => void): void {
    const { world } = this.box.machine;
    world.work.add('guest');
    // One fixed delay keeps the calls in order.
    world.scheduler.after(world.costs.guestHopMs, () => this.box.guest === this && act());
  }

  private call<T>(act: (answer: Answer<T>) => void): Promise<T> {
    const { world } = this.box.machine;
    return new Promise((resolve, reject) => {
      const answer: Answer<T> = (value) => {
        this.process.receive(world.delayMs(world.costs.guestHopMs), () =>
          value instanceof RollboxError ? reject(value) : resolve(value),
        );
      };
      this.send(() => (this.box.alive ? act(answer) : answer(lost())));
    });
  }
}
