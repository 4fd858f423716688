import type { SandboxEvent } from '../protocol/events.js';

export interface StepId {
  readonly position?: number | null;
  readonly key?: string | null;
}

/**
 * Where in the journal each step of one attempt is. It only ever grows, so it is changed in place: copying it
 * with the state would make replay quadratic.
 */
export class StepTable {
  /** For each step, the sequences of its acceptance and of its end (0 while it has none). */
  private readonly sequences: number[] = [];
  private readonly byPosition: number[] = [];
  private byKey: Map<string, number> | null = null;

  note(event: SandboxEvent, sequence: number): void {
    if (event.type === 'step-finished') this.sequences[2 * event.number - 1] = sequence;
    if (event.type !== 'step-accepted') return;
    this.sequences.push(sequence, 0);
    if (event.key == null) this.byPosition.push(event.number);
    else (this.byKey ??= new Map()).set(event.key, event.number);
  }

  numberOf(id: StepId): number | null {
    return (id.key == null ? this.byPosition[(id.position ?? 0) - 1] : this.byKey?.get(id.key)) ?? null;
  }

  acceptedAt(number: number): number {
    return this.sequences[2 * number - 2] ?? 0;
  }

  finishedAt(number: number): number {
    return this.sequences[2 * number - 1] ?? 0;
  }
}
